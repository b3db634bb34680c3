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

// maxReply bounds the head of a proxy's answer to CONNECT.
const maxReply = 32 << 10

var errReply = errors.New("the proxy's answer is not understood")

// A StatusError is the HTTP status with which a proxy turned a request down.
type StatusError int

func (s StatusError) Error() string {
	return fmt.Sprintf("it answered %d %s", int(s), http.StatusText(int(s)))
}

// Tunnel asks the proxy, at the far end of conn, to connect to target, a host:port.
// It closes conn if that fails. Roots is called only for an https proxy.
func (p *Proxy) Tunnel(ctx context.Context, conn net.Conn, target string, roots func() *x509.CertPool) (net.Conn, error) {
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	tunnel := conn
	if p.URL.Scheme == "https" {
		tunnel = tls.Client(conn, &tls.Config{ServerName: p.URL.Hostname(), RootCAs: roots(), MinVersion: tls.VersionTLS12})
	}
	ask := p.askSOCKS
	if p.SpeaksHTTP() {
		ask = p.askHTTP
	}
	err := ask(tunnel, target)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return tunnel, nil
}

func (p *Proxy) askHTTP(conn net.Conn, target string) error {
	request := "CONNECT " + target + " HTTP/1.1\r\nHost: " + target + "\r\n"
	if user := p.URL.User; user != nil {
		password, _ := user.Password()
		request += "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)) + "\r\n"
	}
	if _, err := io.WriteString(conn, request+"\r\n"); err != nil {
		return err
	}
	// A byte at a time, because what follows the head is the server's.
	var head []byte
	for b := make([]byte, 1); !bytes.HasSuffix(head, []byte("\n\r\n")) && !bytes.HasSuffix(head, []byte("\n\n")); head = append(head, b[0]) {
		if len(head) == maxReply {
			return errReply
		}
		if _, err := io.ReadFull(conn, b); err != nil {
			return err
		}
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

func (p *Proxy) askSOCKS(conn net.Conn, target string) error {
	var auth *socks.Auth
	if user := p.URL.User; user != nil {
		auth = &socks.Auth{User: user.Username()}
		auth.Password, _ = user.Password()
	}
	dialer, err := socks.SOCKS5("tcp", "proxy:0", auth, dialled{conn})
	if err == nil {
		_, err = dialer.Dial("tcp", target)
	}
	return err
}

// dialled is a dialler whose one connection is made already.
type dialled struct{ conn net.Conn }

func (d dialled) Dial(_, _ string) (net.Conn, error) { return d.conn, nil }
