// Package capture turns an empty network namespace into one where every outbound TCP connection
// arrives at one listener, and every DNS query at one socket.
//
// A local default route makes all addresses the namespace's own, and one TPROXY rule hands the
// connections to the listener. Neither is part of the boundary: the namespace has no device but lo.
// Other UDP meets a closed port, so it fails at once. Ping sockets are off in a new namespace,
// and IPv6 has no route beyond ::1.
package capture
