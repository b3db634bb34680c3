package docker

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// serveEmptyEngine returns the address of an engine that has no volume. It fails to describe itself if info is empty.
func serveEmptyEngine(t *testing.T, podman bool, info string) string {
	dir, err := os.MkdirTemp("/tmp", "engine") // a socket's path must be short
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	listener, err := net.Listen("unix", dir+"/socket")
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/_ping":
			w.Header().Set("Api-Version", "1.41")
			if podman {
				w.Header().Set("Libpod-Api-Version", "4.3.1")
			}
		case r.URL.Path == "/v1.41/info" && info != "":
			fmt.Fprint(w, info)
		default:
			http.NotFound(w, r)
		}
	})}
	go server.Serve(listener)
	t.Cleanup(func() { server.Close() })
	return "unix://" + dir + "/socket"
}

func TestVolumeIsGoneOnlyFromItsOwnEngine(t *testing.T) {
	for name, c := range map[string]struct {
		podman          bool
		had, info, want string
	}{
		"the same Docker": {false, "one", `{"ID":"one","Name":"renamed"}`, "is gone"},
		"another Docker":  {false, "one", `{"ID":"two"}`, "another one now answers"},
		"the same Podman": {true, "box:/store", `{"ID":"random","Name":"box","DockerRootDir":"/store"}`, "is gone"},
		"root's Podman":   {true, "box:/store", `{"ID":"random","Name":"box","DockerRootDir":"/root"}`, "another one now answers"},
		"no description":  {false, "one", "", "Docker says"},
	} {
		stored, _ := json.Marshal(handle{Engine: serveEmptyEngine(t, c.podman, c.info), Volume: "paddock-1", Identity: c.had})
		_, err := Wall{}.Reopen(t.Context(), host.Host{Home: t.TempDir()}, string(stored))
		if !strings.Contains(fmt.Sprint(err), c.want) || errors.Is(err, wall.ErrGone) != (c.want == "is gone") {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}
