use std::process::Command;

use crate::CLUSTER;

fn assert_prints(example: &str, input: &str, expected: &str) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("input.txt");
    std::fs::write(&file, input).unwrap();
    let program = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples").join(example);
    for master in ["local[2]", CLUSTER] {
        let output = Command::new(&program).arg(&file).env("MASTER", master).output().unwrap();
        let notices = String::from_utf8_lossy(&output.stderr);
        assert!(notices.starts_with("firesteel: the web UI is at ") && notices.lines().count() == 1, "{notices}");
        assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
    }
}

#[test]
fn word_count() {
    assert_prints("word_count", "To and fro\nfro AND back\nand so on\n", "and 3\nfro 2\nback 1\n");
}

#[test]
fn pagerank() {
    let (mut a, mut b, mut c) = (1.0, 1.0, 1.0);
    for _ in 0..10 {
        (a, b, c) = (0.15 + 0.85 * c, 0.15 + 0.85 * a / 2.0, 0.15 + 0.85 * (a / 2.0 + b));
    }
    assert_prints("pagerank", "a b\na c\nb c\nc a\n", &format!("c {c:.4}\na {a:.4}\nb {b:.4}\n"));
}
