package secret

import (
	"crypto/sha256"
	"net/http"
	"strings"
	"sync"
)

// maxCookies bounds each of a cookieJar's two generations.
const maxCookies = 4096

// A cookieJar remembers which cookies the bound hosts have set. Any other may be a stranger's session.
type cookieJar struct {
	mu         sync.Mutex
	young, old map[[sha256.Size]byte]bool
}

func cookieKey(host, pair string) [sha256.Size]byte {
	return sha256.Sum256([]byte(host + " " + strings.TrimSpace(pair)))
}

func (j *cookieJar) add(host, pair string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.young == nil || len(j.young) >= maxCookies {
		j.young, j.old = map[[sha256.Size]byte]bool{}, j.young
	}
	j.young[cookieKey(host, pair)] = true
}

func (j *cookieJar) has(host, pair string) bool {
	key := cookieKey(host, pair)
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.young[key] || j.old[key]
}

// dropForeignCookies drops where other credentials are refused, because a harmless cookie from an earlier run looks the same.
func (b Binding) dropForeignCookies(h http.Header) {
	var kept []string
	for _, line := range h["Cookie"] {
		for pair := range strings.SplitSeq(line, ";") {
			pair = strings.TrimSpace(pair)
			if _, v, _ := strings.Cut(pair, "="); b.set.standIn(v) || b.set.cookies.has(b.host, pair) {
				kept = append(kept, pair)
			}
		}
	}
	if h.Del("Cookie"); len(kept) > 0 {
		h.Set("Cookie", strings.Join(kept, "; "))
	}
}

func (b Binding) rememberCookies(h http.Header) {
	for _, line := range h["Set-Cookie"] {
		pair, _, _ := strings.Cut(line, ";")
		b.set.cookies.add(b.host, pair)
	}
}
