// Runs the checks in the module that the first argument names, and prints what it reports.
import { readFileSync } from "node:fs";

const print = (start, length) => {
  const bytes = new Uint8Array(instance.exports.memory.buffer, start, length);
  console.log(new TextDecoder().decode(bytes));
};
const module = new WebAssembly.Module(readFileSync(process.argv[2]));
const instance = new WebAssembly.Instance(module, { host: { print } });
// A check that fails panics, which traps, and Node.js exits with an error.
instance.exports.check();
