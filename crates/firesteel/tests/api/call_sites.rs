//! Stages are named after the lines of this file.

use std::io::{Read, Write};
use std::net::TcpStream;

use firesteel::SparkContext;

use crate::context;

fn last_stages(sc: &SparkContext) -> Vec<String> {
    sc.jobs().pop().unwrap().stages.into_iter().map(|id| sc.stage(id).unwrap().name).collect()
}

fn site(method: &str, line: u32) -> String {
    format!("{method} at {}:{line}", file!())
}

#[test]
fn stages_name_the_outermost_call() {
    let sc = context("local[2]");
    let (distinct, made) = (sc.parallelize(0..9, 2).map(|n| n % 3).distinct(), line!());
    let (count, counted) = (distinct.count().unwrap(), line!());
    assert_eq!((count, last_stages(&sc)), (3, vec![site("distinct", made), site("count", counted)]));
    assert_eq!(sc.local_property("callSite.short"), None);

    let (partitions, line) = (distinct.to_local_iterator().unwrap(), line!());
    assert_eq!((partitions.count(), last_stages(&sc).pop()), (2, Some(site("to_local_iterator", line))));

    sc.set_local_property("callSite.short", Some("nightly"));
    distinct.first().unwrap();
    assert_eq!(last_stages(&sc), [site("distinct", made), "nightly".into()]);
}

#[test]
fn the_ui_has_the_code_around_a_call() {
    let sc = context("local[2]");
    let call = "sc.parallelize(0..4, 2).sum()".replace('4', "5");
    assert_eq!(sc.parallelize(0..5, 2).sum().unwrap(), 10);
    let (host, app) = (sc.ui_web_url().unwrap().trim_start_matches("http://"), sc.conf().get("spark.app.id").unwrap());
    let (mut server, mut answer) = (TcpStream::connect(host).unwrap(), String::new());
    let site = last_stages(&sc)[0].replace(' ', "+");
    write!(server, "GET /data/{app}/source?site={site} HTTP/1.0\r\nHost: {host}\r\n\r\n").unwrap();
    server.read_to_string(&mut answer).unwrap();
    assert!(answer.contains(&call), "{answer}");
}
