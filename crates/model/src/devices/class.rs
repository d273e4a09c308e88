//! What administrators say about devices: their classes, and rules that taint them.

use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::{PoolId, api, tag};
use crate::decode::{List, Metadata, Text, from_json, or_default};
use crate::{Api, DecodeError, Effect, Interner, Meta, Name, Object, Shared, Tag, Taint};

/// What a class adds to the requests that name it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ClassSpec {
    /// CEL expressions that a device must all satisfy.
    pub selectors: Box<[Name]>,
    /// The JSON of each entry of `config`.
    pub config: Box<[Box<str>]>,
}

/// A DeviceClass.
#[derive(Clone, Debug, PartialEq)]
pub struct DeviceClass {
    /// Its identity.
    pub meta: Meta,
    /// When it was made, in Unix seconds.
    pub created: i64,
    /// `extendedResourceName`.
    pub extended_resource: Option<Name>,
    /// The rest.
    pub spec: Shared<ClassSpec>,
}

impl DeviceClass {
    /// The index of classes by `extendedResourceName`.
    pub const BY_RESOURCE: &str = "resource";

    /// Followed by a class's name, this is a resource that the class always serves.
    pub const RESOURCE_PREFIX: &str = "deviceclass.resource.kubernetes.io/";
}

wire! {
    pub(super) struct WireSelector<'a> { #[serde(deserialize_with = "or_default")] cel: Cel<'a> }
    struct Cel<'a> { expression: Text<'a> }
}

/// A selector of another kind than CEL gives an empty expression, which does not compile.
pub(super) fn expressions(selectors: &[WireSelector<'_>], interner: &Interner) -> Box<[Name]> {
    selectors.iter().map(|selector| interner.name(&selector.cel.expression)).collect()
}

impl Object for DeviceClass {
    const API: Api = api("DeviceClass", "deviceclasses");

    fn decode(json: &str, interner: &Interner) -> Result<Self, DecodeError> {
        wire! {
            struct Wire<'a> { metadata: Metadata<'a>, #[serde(deserialize_with = "or_default")] spec: Spec<'a> }
            struct Spec<'a> { selectors: List<WireSelector<'a>>, config: List<&'a RawValue>, extended_resource_name: Text<'a> }
        }
        let Wire { metadata, spec } = from_json(json)?;
        let config = spec.config.iter().map(|entry| entry.get().into()).collect();
        Ok(Self {
            meta: metadata.meta(&Self::API),
            created: metadata.created()?.map_or(0, |time| time.0),
            extended_resource: spec.extended_resource_name.given().map(Name::new),
            spec: interner.share(ClassSpec { selectors: expressions(&spec.selectors, interner), config }),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn tags(&self) -> Vec<Tag> {
        self.extended_resource.iter().map(|resource| tag(Self::BY_RESOURCE, resource)).collect()
    }
}

/// A DeviceTaintRule.
#[derive(Clone, Debug, PartialEq)]
pub struct DeviceTaintRule {
    /// Its identity.
    pub meta: Meta,
    /// The taint that it adds.
    pub taint: Taint,
    /// A field of its selector that is not implemented, so that it may cover fewer devices than it seems to.
    pub unsupported: Option<&'static str>,
    driver: Option<Name>,
    pool: Option<Name>,
    device: Option<Name>,
}

impl DeviceTaintRule {
    /// The index that has, under empty words, every rule whose taint repels.
    pub const IN_FORCE: &str = "in force";

    /// Whether it covers some device of `pool`. A rule without a selector covers every device.
    pub fn covers_pool(&self, pool: &PoolId) -> bool {
        self.pool.iter().all(|name| *name == pool.name) && self.driver.iter().all(|driver| *driver == pool.driver)
    }

    /// Whether it covers the device called `name` of a pool that it covers.
    pub fn covers_device(&self, name: &Name) -> bool {
        self.device.iter().all(|device| device == name)
    }
}

impl Object for DeviceTaintRule {
    const API: Api = api("DeviceTaintRule", "devicetaintrules").optional(&["v1", "v1beta2", "v1alpha3"]);

    fn decode(json: &str, _: &Interner) -> Result<Self, DecodeError> {
        wire! {
            struct Wire<'a> { metadata: Metadata<'a>, #[serde(deserialize_with = "or_default")] spec: Spec }
            struct Spec { #[serde(deserialize_with = "or_default")] device_selector: Covered, taint: Option<Taint> }
            struct Covered {
                driver: Option<Name>,
                pool: Option<Name>,
                device: Option<Name>,
                device_class_name: Option<IgnoredAny>,
                selectors: List<IgnoredAny>,
            }
        }
        let Wire { metadata, spec } = from_json(json)?;
        let Covered { driver, pool, device, device_class_name, selectors } = spec.device_selector;
        let unsupported = (device_class_name.map(|_| "deviceSelector.deviceClassName"))
            .or(selectors.first().map(|_| "deviceSelector.selectors"));
        let taint = spec.taint.ok_or_else(|| DecodeError("spec.taint is missing".into()))?;
        Ok(Self { meta: metadata.meta(&Self::API), taint, unsupported, driver, pool, device })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn tags(&self) -> Vec<Tag> {
        let repels = matches!(self.taint.effect, Effect::NoSchedule | Effect::NoExecute);
        Vec::from_iter(repels.then(|| tag(Self::IN_FORCE, &Name::default())))
    }
}
