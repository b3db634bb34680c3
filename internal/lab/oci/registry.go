package oci

import (
	"bytes"
	"io"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/google/go-containerregistry/pkg/registry"
)

// A Registry is go-containerregistry's, in memory, and open to all. Serve it with lab.Lab.Serve.
type Registry struct{ http.Handler }

// NewRegistry makes an empty one.
func NewRegistry() Registry {
	return Registry{registry.New(registry.Logger(log.New(io.Discard, "", 0)))}
}

// Push gives a tag one image for each platform, and returns the digest of their index.
func (r Registry) Push(repository, tag string, images ...Image) (digest string) {
	for _, b := range blobs(images) {
		digest = Digest(b.content)
		method, path := http.MethodPost, "/blobs/uploads/?digest="+digest
		switch b.kind {
		case manifestType:
			method, path = http.MethodPut, "/manifests/"+digest
		case indexType:
			method, path = http.MethodPut, "/manifests/"+tag
		}
		request, answer := httptest.NewRequest(method, "/v2/"+repository+path, bytes.NewReader(b.content)), httptest.NewRecorder()
		request.Header.Set("Content-Type", b.kind)
		r.ServeHTTP(answer, request)
		if answer.Code != http.StatusCreated {
			panic(answer.Body.String())
		}
	}
	return digest
}
