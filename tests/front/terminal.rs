//! What the command shows on a terminal, and only there.

use std::fs::{self, File};
use std::io::Read;
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use rustix::fs::{CWD, Mode, OFlags};
use rustix::pty::{self, OpenptFlags};

use crate::folder::Folder;

/// Runs a product whose A takes long to read: B is a pipe, which holds the command up between A's
/// header and its entries. Returns standard error, if that is piped.
fn slow_product(stderr: Stdio) -> Vec<u8> {
    let folder = Folder::new();
    let column = "%%MatrixMarket matrix array real general\n100000 1\n".to_owned()
        + &"1.5\n".repeat(100_000);
    fs::write(folder.path("long.mtx"), column).unwrap();
    rustix::fs::mkfifoat(CWD, folder.path("pipe.mtx"), Mode::RWXU).unwrap();

    let mut command = folder.command("matmul long.mtx pipe.mtx -o c.npy --device cpu");
    let child = command
        .env("TERM", "xterm")
        .env_remove("NO_COLOR")
        .stderr(stderr)
        .spawn()
        .unwrap();
    let mut pipe = File::options()
        .write(true)
        .open(folder.path("pipe.mtx"))
        .unwrap();
    thread::sleep(Duration::from_millis(600));
    std::io::Write::write_all(
        &mut pipe,
        b"%%MatrixMarket matrix array real general\n1 1\n2\n",
    )
    .unwrap();
    drop(pipe);

    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    output.stderr
}

#[test]
fn a_long_read_shows_progress_on_a_terminal_only() {
    assert_eq!(slow_product(Stdio::piped()), b"");

    let screen =
        pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    pty::unlockpt(&screen).unwrap();
    let name = pty::ptsname(&screen, []).unwrap();
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let terminal = rustix::fs::open(&name, flags, Mode::empty()).unwrap();
    let viewer = thread::spawn(|| {
        let mut shown = Vec::new();
        // A terminal ends with an error once nobody holds its other side.
        drop(File::from(screen).read_to_end(&mut shown));
        String::from_utf8(shown).unwrap()
    });
    slow_product(terminal.into());
    let shown = viewer.join().unwrap();
    assert!(
        shown.contains("long.mtx") && shown.contains(" of 390.67 KiB"),
        "{shown:?}"
    );
}
