//! Running servers: start-up, security, monitoring and the console.

mod access;
mod browser;
mod causes;
mod client_telemetry;
mod console;
mod half_open;
mod monitoring;
mod open_files;
mod secured;
mod slow_requests;
mod startup;
mod tls;
mod top;
