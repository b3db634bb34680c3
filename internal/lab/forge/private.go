package forge

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync"
)

// Private returns a handler for the forge on which git needs Token as its password, even to fetch. It also serves Git LFS.
func (f *Forge) Private() http.Handler {
	var largeFiles sync.Map
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		_, oid, isLFS := strings.Cut(r.URL.Path, "/info/lfs/objects/")
		switch {
		case strings.HasPrefix(r.Host, "api.") || strings.HasPrefix(r.URL.Path, "/api/"):
			f.ServeHTTP(w, r)
		case password != Token:
			w.Header().Set("WWW-Authenticate", `Basic realm="forge"`)
			w.WriteHeader(http.StatusUnauthorized)
		case strings.Contains(r.URL.Path, "/info/lfs/locks"):
			http.NotFound(w, r)
		case !isLFS:
			f.ServeHTTP(w, r)
		case oid == "batch":
			serveLFSBatch(w, r)
		case r.Method == http.MethodPut:
			content, _ := io.ReadAll(r.Body) // git checks the hash of what it gets back.
			largeFiles.Store(oid, content)
		default:
			stored, _ := largeFiles.Load(oid)
			content, _ := stored.([]byte)
			_, _ = w.Write(content)
		}
	})
}

// serveLFSBatch tells Git LFS to transfer each object at an address beside that of the batch.
func serveLFSBatch(w http.ResponseWriter, r *http.Request) {
	var batch struct {
		Operation string `json:"operation"`
		Objects   []struct {
			OID     string                       `json:"oid"`
			Size    int64                        `json:"size"`
			Actions map[string]map[string]string `json:"actions"`
		} `json:"objects"`
	}
	if json.NewDecoder(r.Body).Decode(&batch) != nil {
		refuse(w, http.StatusBadRequest, "Malformed batch")
		return
	}
	for i, object := range batch.Objects {
		address := "https://" + r.Host + strings.TrimSuffix(r.URL.Path, "batch") + object.OID
		batch.Objects[i].Actions = map[string]map[string]string{batch.Operation: {"href": address}}
	}
	reply(w, http.StatusOK, batch)
}
