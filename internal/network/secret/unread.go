package secret

import (
	"context"
	"net/http"
	"slices"
	"strings"
)

const unreadPrefix = "paddock-value-not-read-yet-"

// Unread returns the Value for a secret that is fetched, with its Renew, only when a request first needs it. Secrets with
// the same name and source share the value that is fetched.
func Unread(source string) string { return unreadPrefix + source }

// Load fetches the value of the named secret, if it is still [Unread], and reports whether it has one. Failures are
// rate limited, as renewals are. The value shows in the Bindings that [Set.For] returns afterwards.
func (b Binding) Load(ctx context.Context, name string) bool {
	for _, s := range b.secrets {
		if s.Name != name || !strings.HasPrefix(s.Value, unreadPrefix) {
			continue
		}
		return s.history.renew(ctx, s.Value, s.Renew, func(error) {})
	}
	return true
}

// HeadersWith returns the names of the headers in h that carry the stand-in of the named secret.
func (b Binding) HeadersWith(h http.Header, name string) (headers []string) {
	for header, values := range h {
		used := b.Swap(http.Header{header: slices.Clone(values)}).Used()
		if slices.Contains(used, name) {
			headers = append(headers, header)
		}
	}
	return headers
}
