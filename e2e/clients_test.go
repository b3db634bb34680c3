package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/coder/websocket"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

func TestGoJavaAndGitReachPlainAndInspectedHosts(t *testing.T) {
	lab.Case(t, lab.HostPrograms, lab.Capture)
	t.Parallel()
	lab.Need(t, "go", "java", "javac", "git")
	l := lab.New(t)
	l.Setenv("KEY", boundValue)
	l.Setenv("NODE_EXTRA_CA_CERTS", l.WriteFile("~/ca.pem", l.CAPEM()))
	mux := http.NewServeMux()
	mux.Handle("/", lab.Text("v1.2.3\n"))
	mux.Handle("/shop.git/", l.GitServer("shop.git"))
	mux.Handle("/m.example/m/@v/v1.2.3.info", lab.Text(`{"Version":"v1.2.3"}`))
	l.Host("ok.example", "api.example", "no.test").HTTPS(443, mux)
	l.WriteFile("Fetch.java", `class Fetch { public static void main(String[] hosts) throws Exception { for (String host : hosts)
  System.out.println("java " + ((java.net.HttpURLConnection) new java.net.URI("https://" + host).toURL().openConnection()).getResponseCode()); } }`)
	got := l.Paddock("run", "--allow", "ok.example", "--secret", "KEY@api.example", "--", "sh", "-c", `for host; do
  GOMODCACHE=/tmp/$host GOPROXY=https://$host GOSUMDB=off go list -m m.example/m@v1.2.3 >&2; echo go $?
  git ls-remote https://$host/shop.git; echo git $?
done
java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC Fetch.java "$@"`, "sh", "ok.example", "api.example", "no.test")
	if got.OK() != "go 0\ngit 0\ngo 0\ngit 0\ngo 1\ngit 128\njava 200\njava 200\njava 403" {
		t.Error(got)
	}
}

func TestStreamsOnAnInspectedHost(t *testing.T) {
	lab.Case(t, lab.HostPrograms, lab.Capture)
	t.Parallel()
	lab.Need(t, "node")
	l := lab.New(t)
	l.Setenv("KEY", boundValue)
	heard := make(chan struct{}, 2)
	mux := http.NewServeMux()
	mux.HandleFunc("/both", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Trailer", "Got")
		for lines := bufio.NewScanner(r.Body); lines.Scan(); w.(http.Flusher).Flush() {
			fmt.Fprint(w, "re:", lines.Text())
		}
		w.Header().Set("Got", "all")
	})
	mux.HandleFunc("/socket", func(w http.ResponseWriter, r *http.Request) {
		if c, err := websocket.Accept(w, r, nil); err == nil {
			defer func() { _ = c.CloseNow() }()
			kind, message, _ := c.Read(r.Context())
			c.Write(r.Context(), kind, message)
		}
	})
	mux.HandleFunc("/events", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for _, event := range []string{"first", "second"} {
			io.WriteString(w, "data: "+event+"\n\n")
			w.(http.Flusher).Flush()
			select {
			case <-heard:
			case <-r.Context().Done():
			}
		}
		panic(http.ErrAbortHandler)
	})
	mux.HandleFunc("/heard", func(http.ResponseWriter, *http.Request) { heard <- struct{}{} })
	l.Host("two.example").HTTPS(443, mux)
	l.Host("one.example").HTTPS1(443, mux)
	r := l.Paddock("run", "--secret", "KEY@one.example,two.example", "--", "node", "--input-type=module", "-e", `
import { connect } from "node:http2"; import { get } from "node:https"; import { once } from "node:events"
const both = connect("https://two.example").request({ ":method": "POST", ":path": "/both" })
for (const word of ["a", "b"]) { both.write(word + "\n"); console.log(String(await once(both, "data"))) }
both.end()
console.log((await once(both, "trailers"))[0].got)
for (const host of ["one.example", "two.example"]) {
  const headers = { connection: "upgrade", upgrade: "websocket", "sec-websocket-version": 13, "sec-websocket-key": "A".repeat(22) + "==" }
  const [, socket] = await once(get({ host, path: "/socket", headers }), "upgrade")
  socket.write(Buffer.from("\x81\x84\0\0\0\0ping", "latin1"))
  console.log(String((await once(socket, "data"))[0].subarray(2)))
  try {
    for await (const event of (await fetch("https://" + host + "/events")).body) {
      console.log(String(Buffer.from(event)).trim())
      await fetch("https://" + host + "/heard")
    }
  } catch { console.log("aborted") }
}
process.exit()`)
	if each := "\nping\ndata: first\ndata: second\naborted"; r.OK() != "re:a\nre:b\nall"+each+each {
		t.Error(r)
	}
}
