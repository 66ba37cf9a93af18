//! Running servers: start-up, security, monitoring and the console.

mod access;
mod browser;
mod console;
mod monitoring;
mod secured;
mod startup;
mod tls;
