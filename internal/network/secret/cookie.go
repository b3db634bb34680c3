package secret

import (
	"crypto/sha256"
	"net/http"
	"strings"
	"sync"
)

// maxCookies limits each of a cookieJar's two generations.
const maxCookies = 4096

// A cookieJar remembers hashes of the cookies that hosts with a secret have set. Any other cookie could be someone
// else's session.
type cookieJar struct {
	mu                sync.Mutex
	current, previous map[[sha256.Size]byte]bool
}

func cookieKey(host, pair string) [sha256.Size]byte {
	return sha256.Sum256([]byte(host + " " + strings.TrimSpace(pair)))
}

func (j *cookieJar) add(host, pair string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.current == nil || len(j.current) >= maxCookies {
		j.current, j.previous = map[[sha256.Size]byte]bool{}, j.current
	}
	j.current[cookieKey(host, pair)] = true
}

func (j *cookieJar) has(host, pair string) bool {
	key := cookieKey(host, pair)
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.current[key] || j.previous[key]
}

// dropForeignCookies removes the cookies that the host did not set and that are not stand-ins. Other foreign
// credentials make the request fail, but cookies are only dropped, because a harmless cookie from an earlier run looks
// the same.
func (b Binding) dropForeignCookies(header http.Header) {
	var kept []string
	for _, line := range header["Cookie"] {
		for pair := range strings.SplitSeq(line, ";") {
			pair = strings.TrimSpace(pair)
			if _, v, _ := strings.Cut(pair, "="); b.set.isStandIn(v) || b.set.cookies.has(b.host, pair) {
				kept = append(kept, pair)
			}
		}
	}
	header.Del("Cookie")
	if len(kept) > 0 {
		header.Set("Cookie", strings.Join(kept, "; "))
	}
}

func (b Binding) rememberCookies(h http.Header) {
	for _, line := range h["Set-Cookie"] {
		pair, _, _ := strings.Cut(line, ";")
		b.set.cookies.add(b.host, pair)
	}
}
