//! Reading paths, queries and bodies, so that whatever is wrong with one comes back as an error that names it.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Bytes, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::Uri;
use axum::http::request::Parts;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;
use utoipa::ToSchema;
use uuid::Uuid;

use super::Api;
use super::error::ApiError;
use crate::event::time;

const MAX_BODY_BYTES: usize = 64 << 10;
/// For all bodies over `MAX_BODY_BYTES` together. The limit on connections bounds the smaller ones.
pub const BODY_MEMORY_BYTES: usize = 16 << 20;
/// To arrive, and before that to be given its memory.
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_IDS: usize = 1000;

/// The `{id}` in the path. A malformed one is simply not found.
pub struct Id(pub Uuid);

/// The query. An empty value counts as absent.
pub struct Params<T>(pub T);

/// For a route that takes no query.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoParams {}

/// The JSON body, of a route that takes no query. An empty one counts as `{}`.
pub struct Body<T>(pub T);

/// Text that Postgres can compare.
#[derive(Deserialize, ToSchema)]
#[serde(try_from = "String")]
pub struct Text(String);

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(try_from = "serde_json::Value")]
#[schema(value_type = String, format = DateTime)]
pub struct Time(pub Timestamp);

/// An array, or in a query a list with commas.
#[derive(Deserialize, ToSchema)]
#[serde(try_from = "serde_json::Value")]
pub struct Ids(pub Vec<Uuid>);

impl<S: Sync + Send> FromRequestParts<S> for Id {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        Path::from_request_parts(parts, state).await.map(|Path(id)| Self(id)).map_err(|_| ApiError::not_found("id"))
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        parse_query(&parts.uri).map(Self)
    }
}

impl<T: DeserializeOwned> FromRequest<Arc<Api>> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, api: &Arc<Api>) -> Result<Self, ApiError> {
        let (bytes, _memory) = read_body(request, api, MAX_BODY_BYTES).await?;
        parse_json(if bytes.trim_ascii().is_empty() { b"{}" } else { &bytes }, "").map(Self)
    }
}

/// A large body's memory stays reserved until the permit is dropped.
pub async fn read_body(
    request: Request,
    api: &Api,
    limit: usize,
) -> Result<(Bytes, Option<OwnedSemaphorePermit>), ApiError> {
    parse_query::<NoParams>(request.uri())?;
    let too_large = || ApiError::too_large(format!("the body may be at most {limit} bytes"));
    let body = request.into_body();
    let size = body.size_hint().exact().map_or(Ok(limit), usize::try_from).ok().filter(|&size| size <= limit);
    let mut memory = None;
    if let large @ MAX_BODY_BYTES.. = size.ok_or_else(too_large)? {
        let reserved = timeout(BODY_TIMEOUT, api.body_memory.clone().acquire_many_owned(large as u32)).await;
        memory = Some(reserved.ok().and_then(Result::ok).ok_or_else(|| ApiError::unavailable("too busy; try again"))?);
    }
    match timeout(BODY_TIMEOUT, axum::body::to_bytes(body, limit)).await {
        Ok(Ok(bytes)) => Ok((bytes, memory)),
        Ok(Err(error)) if std::error::Error::source(&error).is_some_and(|cause| !cause.is::<axum::Error>()) => {
            Err(too_large())
        }
        Ok(Err(_)) | Err(_) => Err(ApiError::invalid_json("the body did not arrive whole, or in time")),
    }
}

/// Parses an object that stands `at` a place in the body, which errors then name.
pub fn parse_json<'a, T: Deserialize<'a>>(json: &'a [u8], at: &str) -> Result<T, ApiError> {
    let is_object = json.trim_ascii_start().starts_with(b"{");
    if let (true, Ok(parsed)) = (is_object, serde_json::from_slice(json)) {
        return Ok(parsed);
    }
    let text = str::from_utf8(json).map_err(|_| ApiError::invalid_json("the body is not UTF-8"))?;
    serde_json::from_str::<IgnoredAny>(text)
        .map_err(|error| ApiError::invalid_json(format!("the body is not JSON: {error}")))?;
    let place = |path: &str| match (at, path) {
        ("", ".") => "body".to_owned(),
        (at, ".") | ("", at) => at.to_owned(),
        (at, path) => format!("{at}.{path}"),
    };
    if !is_object {
        return Err(ApiError::invalid(&place("."), "must be a JSON object"));
    }
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text))
        .map_err(|error| ApiError::invalid(&place(&error.path().to_string()), error.inner()))
}

fn parse_query<T: DeserializeOwned>(uri: &Uri) -> Result<T, ApiError> {
    let is_given = |pair: &&str| pair.split_once('=').is_none_or(|(_, value)| !value.is_empty());
    let given: Vec<_> = uri.query().unwrap_or_default().split('&').filter(is_given).collect();
    let uri = format!("/?{}", given.join("&")).parse().map_err(|error| ApiError::invalid("query", error))?;
    Query::try_from_uri(&uri).map(|Query(params)| params).map_err(|rejection| {
        let cause = std::error::Error::source(&rejection).map_or_else(|| rejection.body_text(), ToString::to_string);
        ApiError::invalid("query", cause)
    })
}

impl TryFrom<String> for Text {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.contains('\0') { Err("cannot hold a NUL character") } else { Ok(Self(text)) }
    }
}

impl From<Text> for String {
    fn from(Text(text): Text) -> Self {
        text
    }
}

impl TryFrom<serde_json::Value> for Time {
    type Error = &'static str;

    fn try_from(value: serde_json::Value) -> Result<Self, Self::Error> {
        let time = value.as_str().map_or_else(|| time::parse(&value.to_string()), time::parse);
        time.map(Self).ok_or("must be a time such as 2026-12-01T09:30:00Z (in a query, write + as %2B)")
    }
}

impl TryFrom<serde_json::Value> for Ids {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        let ids: Option<Vec<Uuid>> = match value.as_str() {
            Some(list) => list.split(',').map(|id| id.trim().parse().ok()).collect(),
            None => serde_json::from_value(value).ok(),
        };
        ids.filter(|ids| ids.len() <= MAX_IDS).map(Self).ok_or_else(|| format!("must list at most {MAX_IDS} UUIDs"))
    }
}
