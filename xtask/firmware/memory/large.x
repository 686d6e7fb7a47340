/* For the program with a heap: a mid-range Cortex-M4, and a part of what the MPS2 has. */
MEMORY
{
  FLASH : ORIGIN = 0x00000000, LENGTH = 1M
  RAM : ORIGIN = 0x20000000, LENGTH = 192K
}
