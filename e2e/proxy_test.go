package e2e

import (
	"bufio"
	"crypto/tls"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

const proxyLogin = "ann:pass/w0rd"

// A companyProxy wants a login, allows CONNECT only to ports 443 and 25, and alone knows the names of its one host.
type companyProxy struct {
	behind *lab.Host
	mu     sync.Mutex
	seen   []string
}

func (p *companyProxy) note(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.seen = append(p.seen, target)
}

func (p *companyProxy) log() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return strings.Join(p.seen, "\n") + "\n"
}

func (p *companyProxy) tunnel(c net.Conn, port, granted string) {
	server, err := net.Dial("tcp", net.JoinHostPort(p.behind.Addr.String(), port))
	if err != nil {
		return
	}
	defer server.Close()
	io.WriteString(c, granted)
	go func() {
		io.Copy(server, c)
		_ = server.(*net.TCPConn).CloseWrite()
	}()
	io.Copy(c, server)
}

func (p *companyProxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.note(r.Method + " " + r.RequestURI)
	switch login := r.Header.Get("Proxy-Authorization"); {
	case login != "Basic "+base64.StdEncoding.EncodeToString([]byte(proxyLogin)):
		http.Error(w, "wrong: "+login, http.StatusProxyAuthRequired)
	case r.Method != http.MethodConnect:
		io.WriteString(w, "plain")
	case r.URL.Port() != "443" && r.URL.Port() != "25":
		w.WriteHeader(http.StatusForbidden)
	default:
		if c, _, err := http.NewResponseController(w).Hijack(); err == nil {
			defer c.Close()
			p.tunnel(c, r.URL.Port(), "HTTP/1.0 200 Connection established\r\n\r\n")
		}
	}
}

func (p *companyProxy) serveSOCKS(c *net.TCPConn) {
	in := bufio.NewReader(c)
	field := func(skip int) string {
		_, _ = in.Discard(skip)
		n, _ := in.ReadByte()
		b := make([]byte, n)
		_, _ = io.ReadFull(in, b)
		return string(b)
	}
	field(1)
	io.WriteString(c, "\x05\x02")
	if field(1)+":"+field(0) != proxyLogin {
		return
	}
	io.WriteString(c, "\x01\x00")
	var port uint16
	name := field(4)
	_ = binary.Read(in, binary.BigEndian, &port)
	p.note(fmt.Sprintf("SOCKS %s:%d", name, port))
	p.tunnel(c, fmt.Sprint(port), "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00")
}

func TestCompanyProxy(t *testing.T) {
	lab.Case(t, lab.Capture)
	t.Parallel()
	for scheme, c := range map[string]struct{ variables, seen []string }{
		"http":   {[]string{"HTTP_PROXY", "HTTPS_PROXY"}, []string{"CONNECT far.example:443", "CONNECT far.example:25", "GET http://far.example/a%2fb?c", "GET http://far.example:8080/"}},
		"https":  {[]string{"http_proxy", "https_proxy"}, []string{"CONNECT api.example:443", "GET http://far.example/a%2fb?c"}},
		"socks5": {[]string{"ALL_PROXY"}, []string{"SOCKS far.example:443", "SOCKS far.example:25", "SOCKS far.example:80"}},
	} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			lab.Need(t, "curl", "socat")
			l := lab.New(t)
			p := &companyProxy{behind: l.Host("far.example", "api.example")}
			p.behind.HTTPS(443, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprint(w, "value=", r.Header.Get("X-Api-Key") == boundValue)
			}))
			p.behind.HTTP(80, lab.Text("plain"))
			p.behind.HTTP(8080, lab.Text("plain"))
			p.behind.TCP(25, countBytes)
			l.SetRecords("far.example")
			l.SetRecords("own.example", "A "+lab.MachineV4)
			l.Serve("near.example", lab.Text("direct"))
			switch at := l.Host("proxy.corp"); scheme {
			case "http":
				at.HTTP(3128, p)
			case "https":
				at.HTTPS1(3128, p)
			default:
				at.TCP(3128, p.serveSOCKS)
			}
			run := func(login, script string) lab.Result {
				for _, name := range c.variables {
					l.Setenv(name, scheme+"://"+login+"@proxy.corp:3128")
				}
				r := l.Paddock("run", "--allow", "*.example", "--secret", "KEY@api.example", "--", "sh", "-c", script)
				if all := r.Stdout + r.Stderr; strings.Contains(all, "w0rd") || strings.Contains(all, "Basic ") {
					t.Errorf("the proxy's password was seen: %v", r)
				}
				return r
			}
			l.Setenv("NO_PROXY", "other.corp, near.example")
			l.Setenv("KEY", boundValue)
			r := run("ann:pass%2Fw0rd", `env >&2
curl -sS -w '\n' https://far.example 'http://far.example/a%2fb?c' http://far.example:8080 https://near.example http://near.example
curl -sS -w '\n' -H "x-api-key: $KEY" https://api.example
curl -sS -w '\n' -H 'Host: far.example:22' http://far.example
echo four | socat -t 30 - TCP:far.example:25; echo
for url in https://own.example http://own.example https://no.test http://no.test; do curl -sS -o /dev/null -w '%{http_code} ' $url; done
curl -sS -o /dev/null -w '%{http_code}' -H 'Host: no.test' http://far.example`)
			if want := "value=false\nplain\nplain\ndirect\ndirect\nvalue=true\nplain\nhello 5\n403 403 403 403 403"; r.OK() != want {
				t.Error(r)
			}
			seen := p.log()
			mentions(t, seen, c.seen...)
			if slices.ContainsFunc([]string{"near.", "own.", "no.test", ":22"}, func(s string) bool { return strings.Contains(seen, s) }) {
				t.Errorf("the proxy saw:\n%s", seen)
			}
			r = run("ann:badw0rd", `curl -sS -w '%{http_code}\n' https://far.example http://far.example`)
			if mentions(t, r.Stderr, "the proxy in "+c.variables[0], "NO_PROXY"); strings.Count(r.OK(), "\n502") != 2 {
				t.Error(r)
			}
			if r = run("ann:pass/w0rd", "true"); r.Status != 125 {
				t.Error(r)
			}
		})
	}
}

func TestCompanyCAIsTrustedByTheGatewayAndInside(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	lab.Need(t, "curl", "openssl")
	l := lab.New(t)
	l.Setenv("KEY", boundValue)
	l.Sh(`mkdir ~/certs; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=Company \
-addext subjectAltName=DNS:api.example,DNS:ok.example -keyout ~/key.pem -out ~/certs/ca.pem && cp ~/certs/ca.pem .`).OK()
	cert, err := tls.LoadX509KeyPair(l.Path("ca.pem"), l.Path("~/key.pem"))
	if err != nil {
		t.Fatal(err)
	}
	go http.Serve(tls.NewListener(l.Host("api.example", "ok.example").Listen(443), &tls.Config{Certificates: []tls.Certificate{cert}}), lab.Text(""))
	for setting, want := range map[string]string{
		"UNRELATED=1":                                     "502 000",
		"SSL_CERT_FILE=" + l.Path("ca.pem"):               "502 000", // the sandbox could have written it
		"SSL_CERT_FILE=" + l.Path("~/certs/ca.pem"):       "200 200",
		"SSL_CERT_DIR=" + l.Path("~/certs"):               "200 200",
		"NODE_EXTRA_CA_CERTS=" + l.Path("~/certs/ca.pem"): "200 200",
	} {
		r := l.Run("env", setting, "paddock", "run", "--secret", "KEY@api.example", "--allow", "ok.example", "--",
			"curl", "-s", "-w", "%{http_code} ", "-o", "/dev/null", "https://api.example", "https://ok.example")
		if r.Stdout != want+" " {
			t.Errorf("%s: %v", setting, r)
		}
	}
}

func TestProxyVariablesWhereTrafficCannotBeCaptured(t *testing.T) {
	lab.Case(t, lab.HostPrograms, lab.HostProcesses, lab.Capture)
	t.Parallel()
	lab.Need(t, "curl", "node", "python3", "git", "socat")
	l := lab.New(t)
	l.Setenv("KEY", boundValue)
	l.Setenv("NODE_EXTRA_CA_CERTS", l.WriteFile("~/ca.pem", l.CAPEM()))
	ok := l.Serve("ok.example", lab.Text("hello"))
	ok.TCP(25, countBytes)
	l.Serve("git.example", l.GitServer("shop.git"))
	l.Serve("no.test", lab.Text("leak"))
	l.Serve("api.example", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "value=", r.Header.Get("X-Api-Key") == boundValue)
	}))
	serveOnMachine(t, "127.0.0.1:21020", countBytes)
	flags := []string{"run", "--allow", "*.example", "--secret", "KEY@api.example", "--", "sh", "-c"}
	if r := l.Paddock(append(flags, "env")...); strings.Contains(r.OK(), ":3128") || r.Stderr != "" {
		t.Errorf("with capture: %v", r)
	}
	l.Refuse(lab.NoNetfilter()...)
	r := l.Paddock(append(flags, `at=${ALL_PROXY#http://}
for proxy in $https_proxy socks5h://$at socks5://$at; do
  curl -sS -x $proxy -w ' ' -H "x-api-key: $KEY" http://ok.example https://ok.example http://api.example https://api.example
  for url in http://no.test https://no.test http://$1 http://127.0.0.1:21020; do
    curl -sS -x $proxy --noproxy '' -o /dev/null -w '%{http_code} ' $url
  done
  curl -sS -x $proxy -o /dev/null -w '%{http_code}\n' --connect-to ::ok.example: https://no.test
done
curl -sS -w ' ' -o /dev/null -H 'Host: no.test' --request-target http://no.test/ -w '%{http_code} ' http://ok.example
curl -sS -w '\n' --request-target https://ok.example/ http://ok.example
echo four | socat -t 30 - PROXY:${at%:*}:ok.example:25,proxyport=${at#*:}; echo
curl -s --noproxy '*' http://$1; echo direct $?
git ls-remote https://git.example/shop.git; echo git $?
python3 -c 'import urllib.request as u; print(u.urlopen("https://ok.example").read().decode())'
node -e 'process.allowedNodeEnvironmentFlags.has("--use-env-proxy") ? fetch("https://ok.example").then(r => r.text()).then(console.log) : console.log("hello")'`,
		"sh", ok.Addr.String())...)
	want := strings.Repeat("hello hello value=false value=true 403 403 403 403 403\n", 3) + "403 hello\nhello 5\ndirect 7\ngit 0\nhello\nhello"
	if r.OK() != want || strings.Count(r.Stderr, "cannot capture") != 1 {
		t.Error(r)
	}
	if slices.ContainsFunc(l.Queries(), func(q lab.Query) bool { return q.Name == "no.test" }) {
		t.Error("a refused name was looked up")
	}
}
