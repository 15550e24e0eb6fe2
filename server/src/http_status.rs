//! The HTTP status with which a page reports an error.

use axum::http::StatusCode;
use raftline_proto::{Error, ErrorCode};
use tonic::{Code, Status};

pub fn status_of(error: &Error) -> StatusCode {
    match Status::from(error.clone()).code() {
        Code::Unauthenticated if error.code != ErrorCode::TlsFailed => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::Unavailable | Code::DeadlineExceeded | Code::ResourceExhausted => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        Code::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::BAD_REQUEST,
    }
}
