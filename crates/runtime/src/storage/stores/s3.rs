//! S3 and its likes, under the `fs.s3a` settings.

use std::collections::BTreeMap;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key, resolve_bucket_region};
use url::{Host, Url};

use super::{Client, Conf, class_name, client_options, env, is_true, retries};
use crate::storage::remote::block_on;
use crate::{Error, Result};

const REFUSED: &[&str] = &[
    "fs.s3a.access.grants.enabled",
    "fs.s3a.accesspoint.",
    "fs.s3a.acl.default",
    "fs.s3a.aws.credentials.provider.mapping",
    "fs.s3a.client.s3.custom.headers",
    "fs.s3a.create.storage.class",
    "fs.s3a.custom.signers",
    "fs.s3a.delegation.token.binding",
    "fs.s3a.encryption.context",
    "fs.s3a.endpoint.fips",
    "fs.s3a.http.signer.enabled",
    "fs.s3a.proxy.domain",
    "fs.s3a.s3.client.factory.impl",
    "fs.s3a.security.credential.provider.path",
    "hadoop.security.credential.provider.path",
];

/// A slip in one of these would send data or keys to the wrong place, or leave data unencrypted.
const VITAL: &[&str] = &[
    "fs.s3a.access.key",
    "fs.s3a.aws.credentials.provider",
    "fs.s3a.connection.ssl.enabled",
    "fs.s3a.encryption.algorithm",
    "fs.s3a.encryption.key",
    "fs.s3a.endpoint",
    "fs.s3a.endpoint.region",
    "fs.s3a.path.style.access",
    "fs.s3a.secret.key",
    "fs.s3a.server-side-encryption-algorithm",
    "fs.s3a.server-side-encryption.key",
    "fs.s3a.session.token",
];

const DEFAULT_PROVIDERS: &str =
    "TemporaryAWSCredentialsProvider,SimpleAWSCredentialsProvider,DefaultCredentialsProvider";

pub(super) fn connect(conf: &Conf) -> Result<Client> {
    let (bucket, conf) = (conf.authority, &for_bucket(conf)?);
    let (credentials, source) = credentials(conf)?;
    let secure = conf.flag("fs.s3a.connection.ssl.enabled")?.unwrap_or(true);
    let endpoint = conf.get("fs.s3a.endpoint").or(env("AWS_ENDPOINT_URL_S3")).or(env("AWS_ENDPOINT_URL"));
    let endpoint = endpoint.map(|text| address(conf, "fs.s3a.endpoint", &text, secure)).transpose()?;
    let endpoint = endpoint.filter(|url| url.host_str() != Some("s3.amazonaws.com"));

    let mut options = client_options(endpoint.as_ref().map(Url::as_str));
    if let Some(host) = conf.get("fs.s3a.proxy.host") {
        let port = conf.get("fs.s3a.proxy.port").map(|port| format!(":{port}")).unwrap_or_default();
        let secure = conf.flag("fs.s3a.proxy.ssl.enabled")?.unwrap_or(false);
        let mut proxy = address(conf, "fs.s3a.proxy.host", &(host + &port), secure)?;
        let user = conf.get("fs.s3a.proxy.username").unwrap_or_default();
        _ = (proxy.set_username(&user), proxy.set_password(conf.get("fs.s3a.proxy.password").as_deref()));
        options = options.with_proxy_url(proxy);
    }
    let region = conf.get("fs.s3a.endpoint.region").or_else(|| match &endpoint {
        Some(url) => region_of(url.host_str()?),
        None => block_on(resolve_bucket_region(bucket, &options)).ok(),
    });
    let region = region.or(env("AWS_REGION")).or(env("AWS_DEFAULT_REGION")).unwrap_or("us-east-1".into());

    // A bucket cannot be put in front of an IP address, and one with a dot would not match the certificate.
    let has_domain = endpoint.as_ref().is_none_or(|url| matches!(url.host(), Some(Host::Domain(_))));
    let is_label = bucket.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    let in_host = has_domain && is_label && conf.flag("fs.s3a.path.style.access")? != Some(true);
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(bucket)
        .with_region(region)
        .with_client_options(options)
        .with_retry(retries())
        .with_virtual_hosted_style_request(in_host)
        .with_request_payer(conf.flag("fs.s3a.requester.pays.enabled")?.unwrap_or(false));
    let mut advice = format!("Check fs.s3a.endpoint, and the credentials, which come from {source}.");
    if let Some(url) = endpoint {
        let prefix = if in_host { format!("://{bucket}.") } else { "://".into() };
        builder = builder.with_endpoint(url.as_str().trim_end_matches('/').replacen("://", &prefix, 1));
        advice += if in_host { " A server other than AWS may need fs.s3a.path.style.access=true." } else { "" };
    }
    for (key, value) in credentials.into_iter().chain(encryption(conf)?) {
        builder = builder.with_config(key, value);
    }
    Ok(Client::new(conf.origin, builder.build().map_err(|error| conf.invalid(error))?, advice))
}

/// The settings with the bucket's own on top.
fn for_bucket<'a>(shared: &Conf<'a>) -> Result<Conf<'a>> {
    let (mut conf, prefix) = (shared.clone(), format!("fs.s3a.bucket.{}.", shared.authority.to_ascii_lowercase()));
    let own = shared.values.iter().filter_map(|(key, value)| Some((key.strip_prefix(&prefix)?, value)));
    conf.values.extend(own.map(|(key, value)| (format!("fs.s3a.{key}"), value.clone())));
    conf.refuse(REFUSED)?;
    for key in ["fs.s3a.signing-algorithm", "fs.s3a.s3.signing-algorithm"] {
        if conf.get(key).is_some_and(|name| !["AWSS3V4SignerType", "AWS4SignerType"].contains(&name.as_str())) {
            conf.refuse(&[key])?;
        }
    }
    for key in conf.values.keys().filter(|key| key.starts_with("fs.s3a.") && !VITAL.contains(&key.as_str())) {
        if let Some(meant) = VITAL.iter().find(|vital| strsim::levenshtein(key, vital) <= 2) {
            return Err(Error::Invalid(format!("There is no setting {key}. Did you mean {meant}?")));
        }
    }
    Ok(conf)
}

fn address(conf: &Conf, key: &str, text: &str, secure: bool) -> Result<Url> {
    let scheme = if text.contains("://") {
        ""
    } else if secure {
        "https://"
    } else {
        "http://"
    };
    let url = Url::parse(&format!("{scheme}{text}")).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https") && url.password().is_none())
        .ok_or_else(|| conf.invalid(format_args!("{key} must be a host, a host and a port, or an HTTP URL.")))
}

/// The region in a name such as `s3.eu-west-1.amazonaws.com`.
fn region_of(host: &str) -> Option<String> {
    let labels = host.trim_end_matches(".cn").strip_suffix(".amazonaws.com")?.rsplit('.');
    let mut names = labels.map(|label| label.trim_start_matches("s3-"));
    names.find(|name| name.matches('-').count() >= 2).map(str::to_owned)
}

type Config = Vec<(Key, String)>;

/// Those of the first provider that has any, and where they come from.
fn credentials(conf: &Conf) -> Result<(Config, &'static str)> {
    let keys = |id: Option<String>, secret: Option<String>, token: Option<String>| {
        let keys = [(Key::AccessKeyId, id?), (Key::SecretAccessKey, secret?)];
        Some(keys.into_iter().chain(token.map(|token| (Key::Token, token))).collect::<Config>())
    };
    let variables = |required: &str, names: &[&str]| {
        let given = |name: &&str| Some((name.to_ascii_lowercase().parse().ok()?, env(name)?));
        env(required).map(|_| names.iter().chain([&required]).filter_map(given).collect::<Config>())
    };
    let (id, secret) = (conf.get("fs.s3a.access.key"), conf.get("fs.s3a.secret.key"));
    if id.is_some() != secret.is_some() {
        return Err(conf.invalid("fs.s3a.access.key and fs.s3a.secret.key must be set together."));
    }
    let token = conf.get("fs.s3a.session.token");
    let settings = |token| Some((keys(id.clone(), secret.clone(), token)?, "fs.s3a.access.key and fs.s3a.secret.key"));
    let environment = || {
        let found = keys(env("AWS_ACCESS_KEY_ID"), env("AWS_SECRET_ACCESS_KEY"), env("AWS_SESSION_TOKEN"));
        found.zip(Some("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"))
    };
    let profile = || {
        let mut own = profile(conf)?;
        let found =
            keys(own.remove("aws_access_key_id"), own.remove("aws_secret_access_key"), own.remove("aws_session_token"));
        found.zip(Some("the AWS credentials file"))
    };
    let web_identity = || {
        let found = variables("AWS_WEB_IDENTITY_TOKEN_FILE", &["AWS_ROLE_ARN", "AWS_ROLE_SESSION_NAME"]);
        env("AWS_ROLE_ARN").and(found).zip(Some("AWS_WEB_IDENTITY_TOKEN_FILE"))
    };
    let container = || {
        let pod = variables("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", &["AWS_CONTAINER_CREDENTIALS_FULL_URI"]);
        let pod = env("AWS_CONTAINER_CREDENTIALS_FULL_URI").and(pod);
        variables("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", &[]).or(pod).zip(Some("the container's role"))
    };
    // This is what the library does when it is given nothing else, and it does not know the variable.
    let instance = || {
        let is_off = is_true("AWS_EC2_METADATA_DISABLED");
        let endpoint = env("AWS_EC2_METADATA_SERVICE_ENDPOINT").map(|url| url.trim_end_matches('/').to_owned());
        let config = endpoint.map(|url| (Key::MetadataEndpoint, url)).into_iter().collect();
        (!is_off).then_some((config, "EC2's metadata service, because fs.s3a.access.key is not set"))
    };
    for class in conf.get("fs.s3a.aws.credentials.provider").as_deref().unwrap_or(DEFAULT_PROVIDERS).split(',') {
        let found = match class_name(class) {
            "" => None,
            "AnonymousAWSCredentialsProvider" | "AnonymousCredentialsProvider" => {
                Some((vec![(Key::SkipSignature, "true".into())], "nowhere, as access is anonymous"))
            }
            // Spark copies the environment's keys into the settings.
            "SimpleAWSCredentialsProvider" => settings(None).or_else(environment),
            "TemporaryAWSCredentialsProvider" if id.is_none() => env("AWS_SESSION_TOKEN").and_then(|_| environment()),
            "TemporaryAWSCredentialsProvider" => token.as_ref().and_then(|_| settings(token.clone())),
            "EnvironmentVariableCredentialsProvider" => environment(),
            "ProfileCredentialsProvider" | "ProfileAWSCredentialsProvider" => profile(),
            "WebIdentityTokenCredentialsProvider" | "WebIdentityTokenFileCredentialsProvider" => web_identity(),
            "ContainerCredentialsProvider" => container(),
            "InstanceProfileCredentialsProvider" => instance(),
            "IAMInstanceCredentialsProvider" | "EC2ContainerCredentialsProviderWrapper" => {
                container().or_else(instance)
            }
            "DefaultAWSCredentialsProviderChain" | "DefaultCredentialsProvider" => {
                environment().or_else(web_identity).or_else(profile).or_else(container).or_else(instance)
            }
            name => {
                let what = format!("{name} in fs.s3a.aws.credentials.provider. Use keys, or the machine's own role.");
                return Err(Error::Unsupported(what));
            }
        };
        if let Some(found) = found {
            return Ok(found);
        }
    }
    Err(conf.invalid(
        "there are no credentials. Set fs.s3a.access.key and fs.s3a.secret.key, or AWS_ACCESS_KEY_ID and \
         AWS_SECRET_ACCESS_KEY. For a public bucket, set fs.s3a.aws.credentials.provider to \
         org.apache.hadoop.fs.s3a.AnonymousAWSCredentialsProvider.",
    ))
}

/// The chosen section of the AWS credentials file.
fn profile(conf: &Conf) -> Option<BTreeMap<String, String>> {
    let file = conf.get("fs.s3a.auth.profile.file").or(env("AWS_SHARED_CREDENTIALS_FILE"));
    let text = std::fs::read_to_string(file.or_else(|| Some(env("HOME")? + "/.aws/credentials"))?).ok()?;
    let name = conf.get("fs.s3a.auth.profile.name").or(env("AWS_PROFILE")).unwrap_or("default".into());
    let section = text.lines().map(str::trim).skip_while(|line| *line != format!("[{name}]")).skip(1);
    let pairs = section.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
    Some(pairs.map(|(key, value)| (key.trim().to_ascii_lowercase(), value.trim().to_owned())).collect())
}

fn encryption(conf: &Conf) -> Result<Config> {
    // A bucket's own setting wins under either of its names.
    let either = |new: &str, old: &str| {
        let own = |name: &str| conf.get(&format!("fs.s3a.bucket.{}.{name}", conf.authority));
        own(new).or(own(old)).or(conf.get(&format!("fs.s3a.{new}"))).or(conf.get(&format!("fs.s3a.{old}")))
    };
    let Some(algorithm) = either("encryption.algorithm", "server-side-encryption-algorithm") else {
        return Ok(Vec::new());
    };
    let key = either("encryption.key", "server-side-encryption.key");
    let (kind, key) = match algorithm.to_ascii_uppercase().as_str() {
        "AES256" => ("AES256", None),
        "SSE-KMS" => ("aws:kms", Some("sse_kms_key_id").zip(key)),
        "DSSE-KMS" => ("aws:kms:dsse", Some("sse_kms_key_id").zip(key)),
        "SSE-C" => ("sse-c", Some("sse_customer_key_base64").zip(key)),
        _ => {
            let what = format!("fs.s3a.encryption.algorithm={algorithm}. Use AES256, SSE-KMS, DSSE-KMS or SSE-C.");
            return Err(Error::Unsupported(what));
        }
    };
    let named = [("server_side_encryption", kind.to_owned())].into_iter().chain(key);
    named.map(|(name, value)| Ok((name.parse().map_err(Error::internal)?, value))).collect()
}
