package hostproxy

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"

	socks "golang.org/x/net/proxy"
)

// maxReply limits the head of a proxy's response to CONNECT.
const maxReply = 32 << 10

var errReply = errors.New("the proxy's answer is not understood")

// A StatusError is the HTTP status with which a proxy rejected a request.
type StatusError int

func (s StatusError) Error() string {
	return fmt.Sprintf("it answered %d %s", int(s), http.StatusText(int(s)))
}

// Tunnel asks the proxy at the other end of conn to connect to target, which is a host:port. It closes conn if that
// fails. The roots function is called only for an https proxy.
func (p *Proxy) Tunnel(ctx context.Context, conn net.Conn, target string, roots func() *x509.CertPool) (net.Conn, error) {
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	tunnel := conn
	if p.URL.Scheme == "https" {
		tunnel = tls.Client(conn, &tls.Config{ServerName: p.URL.Hostname(), RootCAs: roots(), MinVersion: tls.VersionTLS12})
	}
	connect := p.connectSOCKS
	if p.SpeaksHTTP() {
		connect = p.connectHTTP
	}
	err := connect(tunnel, target)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return tunnel, nil
}

func (p *Proxy) connectHTTP(conn net.Conn, target string) error {
	request := "CONNECT " + target + " HTTP/1.1\r\nHost: " + target + "\r\n"
	if user := p.URL.User; user != nil {
		password, _ := user.Password()
		request += "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)) + "\r\n"
	}
	if _, err := io.WriteString(conn, request+"\r\n"); err != nil {
		return err
	}
	// Read one byte at a time, because whatever follows the head belongs to the tunnel.
	var head []byte
	b := make([]byte, 1)
	for !bytes.HasSuffix(head, []byte("\n\r\n")) && !bytes.HasSuffix(head, []byte("\n\n")) {
		if len(head) == maxReply {
			return errReply
		}
		if _, err := io.ReadFull(conn, b); err != nil {
			return err
		}
		head = append(head, b[0])
	}
	reply, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(head)), &http.Request{Method: http.MethodConnect})
	if err != nil {
		return errReply
	}
	_ = reply.Body.Close()
	if reply.StatusCode/100 != 2 {
		return StatusError(reply.StatusCode)
	}
	return nil
}

func (p *Proxy) connectSOCKS(conn net.Conn, target string) error {
	var auth *socks.Auth
	if user := p.URL.User; user != nil {
		auth = &socks.Auth{User: user.Username()}
		auth.Password, _ = user.Password()
	}
	dialer, err := socks.SOCKS5("tcp", "proxy:0", auth, connDialer{conn})
	if err == nil {
		_, err = dialer.Dial("tcp", target)
	}
	return err
}

// A connDialer is a dialer that returns a connection that is open already.
type connDialer struct{ conn net.Conn }

func (d connDialer) Dial(_, _ string) (net.Conn, error) { return d.conn, nil }
