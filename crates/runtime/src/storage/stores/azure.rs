//! Azure's Blob and Data Lake storage, under the `fs.azure` settings. Both are reached through the Blob service.

use object_store::azure::{AzureConfigKey as Key, MicrosoftAzureBuilder};

use super::{Client, Conf, class_name, client_options, env, retries};
use crate::{Error, Result};

const REFUSED: &[&str] = &[
    "fs.azure.client-provided-encryption-key",
    "fs.azure.enable.delegation.token",
    "fs.azure.encryption.",
    "fs.azure.secure.mode",
    "fs.azure.shellkeyprovider.script",
];

pub(super) fn connect(conf: &Conf) -> Result<Client> {
    conf.refuse(REFUSED)?;
    let Some((container, host)) = conf.authority.split_once('@') else {
        return Err(conf.invalid(format_args!("write {}://CONTAINER@ACCOUNT.dfs.core.windows.net.", conf.scheme)));
    };
    let host = host.to_ascii_lowercase();
    let (account, blob_host) = (host.split('.').next().unwrap_or_default(), host.replacen(".dfs.", ".blob.", 1));
    let get = |name: &str| {
        let keys = [format!("{name}.{container}.{host}"), format!("{name}.{host}"), format!("{name}.{blob_host}")];
        keys.iter().map(String::as_str).chain([name]).find_map(|key| conf.get(&format!("fs.azure.{key}")))
    };
    let require = |name: &str| get(name).ok_or_else(|| conf.invalid(format_args!("fs.azure.{name} is not set.")));
    for (name, own) in
        [("account.keyprovider", "SimpleKeyProvider"), ("sas.token.provider.type", "FixedSASTokenProvider")]
    {
        if get(name).is_some_and(|class| class_name(&class) != own) {
            return Err(Error::Unsupported(format!("the setting fs.azure.{name}. Give the key or the token itself.")));
        }
    }
    let is_plain = matches!(conf.scheme, "abfs" | "wasb") && conf.flag("fs.azure.always.use.https")? == Some(false);
    let address = conf.get("fs.azure.abfs.endpoint").map_or(blob_host.clone(), |server| format!("{server}/{account}"));
    let endpoint = format!("{}://{address}", if is_plain { "http" } else { "https" });

    let token = get("sas.fixed.token").or(get("sas"));
    let credentials = match get("account.auth.type").map(|kind| kind.to_ascii_lowercase()).as_deref() {
        Some("sas") => vec![(Key::SasKey, require("sas.fixed.token")?)],
        None if let Some(token) = token => vec![(Key::SasKey, token)],
        None | Some("sharedkey") if let Some(key) = get("account.key").or(env("AZURE_STORAGE_ACCOUNT_KEY")) => {
            vec![(Key::AccessKey, key)]
        }
        None if conf.scheme.starts_with("wasb") => vec![(Key::SkipSignature, "true".into())],
        None | Some("sharedkey") => {
            let cure = format!("Set fs.azure.account.key.{host}, or fs.azure.account.auth.type and its settings.");
            return Err(conf.invalid(format_args!("there are no credentials. {cure}")));
        }
        Some("oauth") => match class_name(&require("account.oauth.provider.type")?) {
            "ClientCredsTokenProvider" => {
                let url = require("account.oauth2.client.endpoint")?;
                let parts = url.split_once("/oauth2/").and_then(|(base, _)| base.rsplit_once('/'));
                let form = "fs.azure.account.oauth2.client.endpoint must end in /TENANT/oauth2/token.";
                let (authority, tenant) = parts.ok_or_else(|| conf.invalid(form))?;
                vec![
                    (Key::ClientId, require("account.oauth2.client.id")?),
                    (Key::ClientSecret, require("account.oauth2.client.secret")?),
                    (Key::AuthorityHost, authority.into()),
                    (Key::AuthorityId, tenant.into()),
                ]
            }
            "WorkloadIdentityTokenProvider" => {
                let file = get("account.oauth2.token.file").or(env("AZURE_FEDERATED_TOKEN_FILE"));
                vec![
                    (Key::ClientId, require("account.oauth2.client.id")?),
                    (Key::AuthorityId, require("account.oauth2.msi.tenant")?),
                    (
                        Key::FederatedTokenFile,
                        file.unwrap_or("/var/run/secrets/azure/tokens/azure-identity-token".into()),
                    ),
                ]
            }
            "MsiTokenProvider" => {
                let given =
                    [(Key::ClientId, "account.oauth2.client.id"), (Key::MsiEndpoint, "account.oauth2.msi.endpoint")];
                given.into_iter().filter_map(|(key, name)| Some((key, get(name)?))).collect()
            }
            name => return Err(Error::Unsupported(format!("{name} in fs.azure.account.oauth.provider.type."))),
        },
        Some(kind) => {
            return Err(Error::Unsupported(format!("fs.azure.account.auth.type={kind}. Use SharedKey, SAS or OAuth.")));
        }
    };
    let builder = MicrosoftAzureBuilder::new()
        .with_account(account)
        .with_container_name(container)
        .with_client_options(client_options(Some(&endpoint)))
        .with_endpoint(endpoint)
        .with_retry(retries());
    let builder = credentials.into_iter().fold(builder, |builder, (key, value)| builder.with_config(key, value));
    let advice = format!("Check the account's name, and fs.azure.account.key.{host} or the other credentials.");
    Ok(Client::new(conf.origin, builder.build().map_err(|error| conf.invalid(error))?, advice))
}
