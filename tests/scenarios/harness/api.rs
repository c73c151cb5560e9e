//! The Kubernetes API as an admin, through the lab's proxy socket.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use super::{Output, items};

#[derive(Clone)]
pub struct Api {
    pub(super) socket: PathBuf,
}

impl Api {
    fn send(&self, method: &str, path: &str, body: Option<&Value>) -> Output {
        let kind = if method == "PATCH" { "merge-patch+json" } else { "json" };
        let mut curl = Command::new("curl");
        curl.args(["-sS", "--fail-with-body", "--max-time", "60", "--noproxy", "*", "-X", method]);
        curl.arg("--unix-socket").arg(&self.socket).arg(format!("http://localhost{path}"));
        if body.is_some() {
            curl.args(["--data-binary", "@-", "-H", &format!("Content-Type: application/{kind}")]);
        }
        Output::of(&mut curl, &body.map(Value::to_string).unwrap_or_default())
    }

    /// The object, or null if the server says that there is none. Any other failure fails the test.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let answer = self.send("GET", path, None);
        if answer.json()["code"] == 404 {
            return Value::Null;
        }
        serde_json::from_str(&answer.text()).unwrap()
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        items(&self.get(path)["items"]).to_vec()
    }

    #[track_caller]
    pub fn post(&self, path: &str, object: &Value) -> Value {
        serde_json::from_str(&self.send("POST", path, Some(object)).text()).unwrap()
    }

    /// A JSON merge patch: null removes a key.
    #[track_caller]
    pub fn patch(&self, path: &str, patch: &Value) {
        self.send("PATCH", path, Some(patch)).text();
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.send("DELETE", path, None).text();
    }

    /// For where a failure is no news, as in cleaning up.
    pub fn attempt(&self, method: &str, path: &str, body: Option<&Value>) -> Value {
        self.send(method, path, body).json()
    }
}
