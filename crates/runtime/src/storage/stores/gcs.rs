//! Google Cloud Storage, under the settings of Google's connector for Hadoop.

use std::sync::Arc;

use object_store::StaticCredentialProvider;
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};

use super::{Client, Conf, client_options, env, is_true, retries};
use crate::{Error, Result};

const REFUSED: &[&str] = &[
    "fs.gs.auth.access.token.provider",
    "fs.gs.auth.client.",
    "fs.gs.auth.impersonation.",
    "fs.gs.auth.service.account.keyfile",
    "fs.gs.encryption.",
    "fs.gs.proxy.username",
    "fs.gs.requester.pays.mode",
    "fs.gs.storage.http.headers.",
    "fs.gs.token.server.url",
];

const ADVICE: &str = "Check fs.gs.auth.service.account.json.keyfile or GOOGLE_APPLICATION_CREDENTIALS. \
                      For a public bucket, set fs.gs.auth.type=UNAUTHENTICATED.";

pub(super) fn connect(shared: &Conf) -> Result<Client> {
    let mut conf = shared.clone();
    for (key, value) in &shared.values {
        if let Some(name) = key.strip_prefix("google.cloud.") {
            conf.values.entry(format!("fs.gs.{name}")).or_insert(value.clone());
        }
    }
    conf.refuse(REFUSED)?;
    let endpoint = conf.get("fs.gs.storage.root.url");
    let mut options = client_options(endpoint.as_deref());
    if let Some(proxy) = conf.get("fs.gs.proxy.address") {
        options = options.with_proxy_url(proxy);
    }
    let mut builder = GoogleCloudStorageBuilder::new()
        .with_bucket_name(conf.authority)
        .with_client_options(options)
        .with_retry(retries());
    if let Some(url) = &endpoint {
        builder = builder.with_base_url(url.trim_end_matches('/'));
    }
    let account = |name: &str| conf.get(&format!("fs.gs.auth.service.account.{name}"));
    let is_anonymous = conf.flag("fs.gs.auth.null.enable")? == Some(true)
        && conf.flag("fs.gs.auth.service.account.enable")? == Some(false);
    let kind = conf.get("fs.gs.auth.type").or(is_anonymous.then(|| "UNAUTHENTICATED".into()));
    let builder = match kind.map(|kind| kind.to_ascii_uppercase()).as_deref() {
        Some("UNAUTHENTICATED") => {
            let nobody = StaticCredentialProvider::new(GcpCredential { bearer: String::new() });
            builder.with_skip_signature(true).with_credentials(Arc::new(nobody))
        }
        None | Some("SERVICE_ACCOUNT_JSON_KEYFILE") if let Some(file) = account("json.keyfile") => {
            builder.with_service_account_path(file)
        }
        None if let Some(key) = account("private.key") => {
            let (id, email) = (account("private.key.id"), account("email"));
            let json = serde_json::json!({"private_key": key.replace("\\n", "\n"), "private_key_id": id, "client_email": email});
            builder.with_service_account_key(json.to_string())
        }
        Some("SERVICE_ACCOUNT_JSON_KEYFILE") => {
            return Err(conf.invalid("fs.gs.auth.service.account.json.keyfile is not set."));
        }
        None | Some("APPLICATION_DEFAULT") if let Some(file) = default_credentials() => {
            builder.with_application_credentials(file)
        }
        // The library would ask the machine's metadata service, and does not know the variable that forbids it.
        None | Some("APPLICATION_DEFAULT" | "COMPUTE_ENGINE") if is_true("NO_GCE_CHECK") => {
            return Err(conf.invalid(format_args!("there are no credentials. {ADVICE}")));
        }
        None | Some("APPLICATION_DEFAULT" | "COMPUTE_ENGINE") => builder,
        Some(kind) => return Err(Error::Unsupported(format!("fs.gs.auth.type={kind}. Use a service account's key."))),
    };
    Ok(Client::new(conf.origin, builder.build().map_err(|error| conf.invalid(error))?, ADVICE))
}

fn default_credentials() -> Option<String> {
    let saved = env("HOME").map(|home| home + "/.config/gcloud/application_default_credentials.json");
    env("GOOGLE_APPLICATION_CREDENTIALS").or(saved.filter(|file| std::path::Path::new(file).exists()))
}
