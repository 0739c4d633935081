//! The API as its administrator, through `kubectl proxy`, which costs far less than a `kubectl` for each call.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

#[track_caller]
pub fn call(method: &str, path: &str, body: &Value) -> Value {
    let kind = if method == "PATCH" { "strategic-merge-patch+json" } else { "json" };
    let body = if body.is_null() { String::new() } else { body.to_string() };
    let head = format!("Host: localhost\r\nContent-Type: application/{kind}\r\nContent-Length: {}", body.len());
    let mut stream = TcpStream::connect("127.0.0.1:8001").unwrap();
    // HTTP/1.0 keeps the answer from being chunked.
    stream.write_all(format!("{method} {path} HTTP/1.0\r\n{head}\r\n\r\n{body}").as_bytes()).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.0 2"), "{method} {path}: {answer}");
    serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap()
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
