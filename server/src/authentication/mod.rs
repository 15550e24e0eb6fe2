//! Who a caller is: by its certificate, by SASL on a Kafka connection, or by the header of a gRPC or HTTP request.
//!
//! Every gRPC call and every page passes through [`http`], which refuses it or gives it its caller.

mod browser;
pub mod http;
pub mod login;
pub mod password;
pub mod sasl;
