package blocklist

import (
	"os"
	"time"

	"github.com/paddock-sandbox/paddock/internal/network/policy"
)

// Saved returns the saved copy of a list, however old, or nil if there is none. It does not use the network.
func (c Cache) Saved(s policy.Source) policy.List {
	t, err := openTable(c.path(s, ".list"))
	if err != nil {
		return nil
	}
	return list{t, RedactURL(s.URL), s.Origin}
}

// Fetched returns the same time as [Status.Fetched], without reading the list.
func (c Cache) Fetched(s policy.Source) time.Time {
	info, err := os.Stat(c.path(s, ".list"))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}
