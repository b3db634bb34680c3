// Package capture sets up an empty network namespace so that every outbound TCP connection arrives at one listener, and
// every DNS query at one socket. Start reading at Start.
//
// A local default route makes every address belong to the namespace, and one TPROXY rule hands the connections to the
// listener. Neither is part of the security boundary, because the namespace has no device but lo. Other UDP traffic
// reaches a closed port, so it fails at once. Ping sockets are off in a new namespace, and IPv6 has no route beyond
// ::1.
package capture
