package dockerapi

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// maxConfigSize limits the size of each of Docker's configuration files.
const maxConfigSize = 4 << 20

// An endpoint is an address at which an engine may be listening.
type endpoint struct {
	url string
	// origin names the setting that chose this endpoint. It is empty for a default socket.
	origin string
	// certDir, if set, turns TLS on. It is the directory of ca.pem, cert.pem and key.pem, each of which is optional.
	certDir    string
	skipVerify bool
}

// affectsEndpoint reports whether a NAME=VALUE entry of the environment can change which engine Connect finds.
func affectsEndpoint(entry string) bool {
	name, _, _ := strings.Cut(entry, "=")
	return strings.HasPrefix(name, "DOCKER_") || name == "CONTAINER_HOST" || name == "XDG_RUNTIME_DIR" || name == "HOME"
}

// endpoints returns the endpoint that the user has chosen, with the same precedence as Docker's command line. If the
// user has chosen none, it returns the default sockets.
func endpoints(h host.Host) ([]endpoint, error) {
	dir := cmp.Or(h.Getenv("DOCKER_CONFIG"), filepath.Join(h.Home, ".docker"))
	if address := h.Getenv("DOCKER_HOST"); address != "" {
		e := endpoint{url: address, origin: "DOCKER_HOST"}
		verify := h.Getenv("DOCKER_TLS_VERIFY") != ""
		if verify || h.Getenv("DOCKER_TLS") != "" {
			e.certDir = cmp.Or(h.Getenv("DOCKER_CERT_PATH"), dir)
			e.skipVerify = !verify
		}
		return []endpoint{e}, nil
	}
	config := struct{ CurrentContext string }{h.Getenv("DOCKER_CONTEXT")}
	if config.CurrentContext == "" {
		if err := readJSON(h, filepath.Join(dir, "config.json"), &config); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, msg.WithHint(err, "fix the file, or set DOCKER_HOST")
		}
	}
	if name := config.CurrentContext; name != "" && name != "default" {
		e, err := fromContext(h, dir, name)
		return []endpoint{e}, err
	}
	if address := h.Getenv("CONTAINER_HOST"); address != "" {
		return []endpoint{{url: address, origin: "CONTAINER_HOST"}}, nil
	}
	var defaults []endpoint
	for _, socket := range defaultSockets(h) {
		defaults = append(defaults, endpoint{url: "unix://" + socket})
	}
	return defaults, nil
}

func defaultSockets(h host.Host) []string {
	return slices.DeleteFunc([]string{
		"/var/run/docker.sock",
		joinIfAbs(h.Getenv("XDG_RUNTIME_DIR"), "docker.sock"),
		joinIfAbs(h.Home, ".docker/run/docker.sock"),
		joinIfAbs(h.Getenv("XDG_RUNTIME_DIR"), "podman/podman.sock"),
		"/run/podman/podman.sock",
	}, func(path string) bool { return path == "" })
}

// hasSocket reports whether the user can see a file at a default socket's path. A permission error does not count,
// because Podman makes root's directory unreadable even when it has no socket there.
func (e endpoint) hasSocket() bool {
	_, err := os.Stat(strings.TrimPrefix(e.url, "unix://"))
	return err == nil
}

// joinIfAbs returns "" unless dir is an absolute path.
func joinIfAbs(dir, name string) string {
	if !filepath.IsAbs(dir) {
		return ""
	}
	return filepath.Join(dir, name)
}

// fromContext reads the endpoint of the named Docker context. dir is Docker's configuration directory.
func fromContext(h host.Host, dir, name string) (endpoint, error) {
	id := fmt.Sprintf("%x", sha256.Sum256([]byte(name)))
	var meta struct {
		Endpoints struct {
			Docker struct {
				Host          string
				SkipTLSVerify bool
			}
		}
	}
	origin := fmt.Sprintf("the Docker context %q", name)
	err := readJSON(h, filepath.Join(dir, "contexts", "meta", id, "meta.json"), &meta)
	if errors.Is(err, fs.ErrNotExist) {
		return endpoint{}, msg.WithHint(errors.New(origin+" does not exist"), "see docker context ls, or set DOCKER_HOST")
	}
	if err != nil {
		return endpoint{}, msg.WithHint(err, "fix the file, or set DOCKER_HOST")
	}
	e := endpoint{url: meta.Endpoints.Docker.Host, origin: origin, skipVerify: meta.Endpoints.Docker.SkipTLSVerify}
	certDir := filepath.Join(dir, "contexts", "tls", id, "docker")
	if _, err := os.Stat(certDir); err == nil || e.skipVerify {
		e.certDir = certDir
	}
	return e, nil
}

// readTrusted reads a file, unless a sandbox could have written it. Such a file would let the sandbox choose the
// engine.
func readTrusted(h host.Host, path string) ([]byte, error) {
	path, err := filepath.Abs(path)
	if err == nil {
		path, _, err = h.Resolve(path)
	}
	if err != nil {
		return nil, err
	}
	return safefs.ReadFile(os.OpenFile, path, maxConfigSize)
}

func readJSON[T any](h host.Host, path string, into *T) error {
	content, err := readTrusted(h, path)
	if err == nil && len(content) > 0 {
		err = json.Unmarshal(content, into)
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", path, err)
	}
	return nil
}

// A route says how to connect to an endpoint.
type route struct {
	network, address string
	tls              *tls.Config
	// ssh, if set, is used instead of the other fields.
	ssh *sshRoute
}

// route parses the endpoint's address. It refuses a socket that a sandbox could have replaced.
func (e endpoint) route(h host.Host) (via route, err error) {
	scheme, rest := splitAddress(e.url)
	switch scheme {
	case "unix":
		if _, _, err := h.Resolve(rest); errors.Is(err, host.ErrUntrusted) {
			return via, msg.WithHint(fmt.Errorf("the engine's socket is within the sandbox's reach: %w", err), "share less, or move the socket")
		}
		return route{network: "unix", address: rest}, nil
	case "tcp":
		if u, err := url.Parse("tcp://" + rest); err == nil && u.Hostname() != "" && strings.Trim(u.Path, "/") == "" {
			port := "2375"
			if e.certDir != "" {
				port = "2376"
				via.tls, err = e.tlsConfig(h, u.Hostname())
			}
			via.network, via.address = "tcp", net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))
			return via, err
		}
	case "ssh":
		via.ssh, err = newSSHRoute(h, e.url)
		return via, err
	}
	return via, msg.WithHint(fmt.Errorf("%s is %s, which is not an engine's address", e.origin, msg.Escape(e.url)), "write unix:///PATH, tcp://HOST:PORT or ssh://HOST")
}

func (e endpoint) tlsConfig(h host.Host, serverName string) (*tls.Config, error) {
	fail := func(err error) (*tls.Config, error) {
		return nil, msg.WithHint(fmt.Errorf("the certificates for %s: %w", e.origin, err), "check ca.pem, cert.pem and key.pem in "+e.certDir)
	}
	var ca, cert, key []byte
	for name, content := range map[string]*[]byte{"ca.pem": &ca, "cert.pem": &cert, "key.pem": &key} {
		var err error
		if *content, err = readTrusted(h, filepath.Join(e.certDir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fail(err)
		}
	}
	config := &tls.Config{ServerName: serverName, InsecureSkipVerify: e.skipVerify}
	if ca != nil {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(ca) {
			return fail(errors.New("ca.pem holds none"))
		}
	}
	if cert != nil || key != nil {
		pair, err := tls.X509KeyPair(cert, key)
		if err != nil {
			return fail(err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
