//! What every request passes on its way to the origin, in either version of HTTP.

use egress_policy::{HTTPS_PORT, Hostname, RuleDenial, RuledRequest, Rules};
use wire::audit::{Reason, Subject};

use crate::http::RequestHead;
use crate::mask::Pattern;
use crate::{InterceptError, Interceptor, screen};

pub(crate) struct Checkpoint<'a> {
    pub(crate) interceptor: &'a Interceptor,
    pub(crate) host: &'a Hostname,
    pub(crate) record: &'a (dyn Fn(Subject) + Sync),
}

impl Checkpoint<'_> {
    /// Checks the request and fills its keys in. Returns the forms that only it gave them.
    pub(crate) fn admit(
        &self,
        request: &mut RequestHead,
        has_body: bool,
    ) -> Result<Vec<Pattern>, InterceptError> {
        screen::check(request, self.host)?;
        let site = self.interceptor.site(self.host)?;
        let rule =
            site.rules.as_ref().map(|rules| allowing(rules, request, has_body)).transpose()?;
        let forms = site.keys.fill(&mut request.fields)?;
        if rule.is_some() {
            let subject = Subject::new(self.host.as_str(), HTTPS_PORT, Reason::Rule);
            (self.record)(Subject { rule, ..subject });
        }
        Ok(forms)
    }

    /// Call it before the client is told: one that does not read could put it off for good.
    pub(crate) fn record_failure(&self, failure: &InterceptError) {
        (self.record)(failure.subject(self.host));
    }
}

fn allowing(rules: &Rules, head: &RequestHead, has_body: bool) -> Result<String, InterceptError> {
    let RequestHead { method, target, fields, .. } = head;
    match rules.check(RuledRequest { method, target, headers: &fields.0, has_body }) {
        Ok(rule) => Ok(rule.to_string()),
        Err(RuleDenial::NoRule(method)) => {
            Err(InterceptError::NoRule { method, rules: rules.clone() })
        }
        Err(RuleDenial::Ambiguous(why)) => Err(InterceptError::Ambiguous(why)),
    }
}
