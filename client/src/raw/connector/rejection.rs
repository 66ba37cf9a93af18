//! Tells a peer that will never serve this client from one that is down, starting or stopping. No I/O.
//!
//! Only positive evidence counts: a refused, closed or silent connection proves nothing. The errors of rustls and h2
//! are read as text, because h2 and tonic keep nothing else of them. The tests in `operations::causes` pin the texts.

use super::{Role, causes};
use rangebase_proto::{Code, Error, text};
use std::io::{self, ErrorKind};
use tonic::Status;

/// Why no retry at one address can succeed.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Rejection {
    UntrustedServer,
    /// With rustls's reason.
    InvalidServerCertificate(String),
    NoClientCertificate,
    /// With what is wrong with it.
    RefusedClientCertificate(&'static str),
    NoTls,
    NoGrpc,
    /// With the status that it answered.
    Http(u16),
    /// It speaks gRPC, and lacks the service of this role.
    NoService(Role),
    /// With the name of its protocol.
    Gateway(&'static str),
}

impl Rejection {
    /// Reads a status that has none of our details.
    pub fn of_status(role: Role, status: &Status) -> Option<Self> {
        if let Some(code) = http_status(status.message()) {
            // A proxy answers the others while the server behind it is busy or away.
            return (code < 500 && code != 408 && code != 429).then_some(Self::Http(code));
        }
        if status.code() == tonic::Code::Unimplemented {
            return Some(Self::NoService(role));
        }
        Self::of_connection(&causes(status).last()?.to_string())
    }

    /// Reads the error with which a connection failed.
    pub fn of_connection(error: &str) -> Option<Self> {
        if let Some(reason) = error.strip_prefix("invalid peer certificate: ") {
            return Some(match reason {
                // The second comes from another authority of the same name.
                "UnknownIssuer" | "BadSignature" => Self::UntrustedServer,
                _ => Self::InvalidServerCertificate(text::escape(reason.as_bytes())),
            });
        }
        if let Some(alert) = error.strip_prefix("received fatal alert: ") {
            return Some(match alert {
                "CertificateRequired" => Self::NoClientCertificate,
                "UnknownCA" | "DecryptError" => {
                    Self::RefusedClientCertificate("is from an authority that it distrusts")
                }
                "CertificateExpired" => Self::RefusedClientCertificate("has expired, or is not valid yet"),
                "CertificateRevoked" => Self::RefusedClientCertificate("is revoked"),
                "UnsupportedCertificate" => Self::RefusedClientCertificate("does not allow clientAuth"),
                "BadCertificate" | "CertificateUnknown" => Self::RefusedClientCertificate("is not valid there"),
                "NoApplicationProtocol" => Self::NoGrpc,
                _ => return None,
            });
        }
        match error {
            "received corrupt message of type InvalidContentType" => Some(Self::NoTls),
            // The second is what h2 makes of another protocol's first bytes.
            "HTTP/2 was not negotiated." | "connection error detected: frame with invalid size" => Some(Self::NoGrpc),
            _ => None,
        }
    }

    /// Whether a proxy answers so for a while, as when it lacks a route.
    pub fn may_be_a_proxys(&self) -> bool {
        !matches!(self, Self::Http(401 | 403)) && matches!(self, Self::Http(_) | Self::NoService(_))
    }

    /// Whether it says only what the peer is not.
    pub fn is_vague(&self) -> bool {
        matches!(self, Self::NoTls | Self::NoGrpc)
    }
}

impl From<Rejection> for Error {
    fn from(rejection: Rejection) -> Self {
        let credentials = |reason: &str| Self::new(Code::Unauthenticated, reason);
        match rejection {
            Rejection::UntrustedServer => {
                credentials("the server's certificate is not signed by the authority that this client trusts")
            }
            Rejection::InvalidServerCertificate(reason) => {
                credentials(&format!("the server's certificate is not valid: {reason}"))
            }
            Rejection::NoClientCertificate => {
                credentials("the server requires a client certificate, and this client has none")
            }
            Rejection::RefusedClientCertificate(flaw) => {
                credentials(&format!("the server refuses this client's certificate, which {flaw}"))
            }
            Rejection::NoTls => Self::invalid("that port does not speak TLS, and this client is set up for it"),
            Rejection::NoGrpc => Self::invalid("that port does not speak gRPC, or only with TLS"),
            Rejection::Http(status) => {
                let code = match status {
                    401 => Code::Unauthenticated,
                    403 => Code::PermissionDenied,
                    _ => Code::InvalidArgument,
                };
                Self::new(code, format!("that is an HTTP port, such as a console's or a proxy's: it answers {status}"))
            }
            Rejection::NoService(Role::Master) => {
                Self::invalid("that is a region server or another gRPC service: name the masters instead")
            }
            Rejection::NoService(Role::RegionServer) => Self::invalid("that is a master or another gRPC service"),
            Rejection::Gateway(name) => Self::invalid(format!("that is the {name} port, and not the gRPC port")),
        }
    }
}

/// The status of an HTTP answer that tonic could not read as gRPC.
fn http_status(message: &str) -> Option<u16> {
    let marks = ["mapped from HTTP status code ", "while receiving response with status: "];
    marks.iter().find_map(|mark| message.split_once(mark))?.1.get(..3)?.parse().ok()
}

/// Whether the peer accepted the connection, and then closed it.
pub(super) fn is_hangup(status: &Status) -> bool {
    let Some(root) = causes(status).last() else { return false };
    if causes(status).any(|cause| cause.is::<tonic::ConnectError>()) {
        let kind = root.downcast_ref::<io::Error>().map(io::Error::kind);
        return matches!(kind, Some(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe));
    }
    !root.to_string().contains("timed out")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_without_its_server_and_a_broken_connection_reject_nobody() {
        let of_http = |code: u16| {
            let message = format!("grpc-status header missing, mapped from HTTP status code {code}");
            Rejection::of_status(Role::Master, &Status::unknown(message))
        };
        assert_eq!(of_http(404), Some(Rejection::Http(404)));
        assert_eq!([408, 429, 500, 502, 503].map(of_http), [const { None }; 5]);
        for error in ["Connection refused (os error 111)", "tls handshake eof", "received fatal alert: InternalError"] {
            assert_eq!(Rejection::of_connection(error), None, "{error}");
        }
    }
}
