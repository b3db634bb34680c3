package blocklist

import (
	"os"
	"time"

	"github.com/paddock-sandbox/paddock/internal/network/policy"
)

// Saved returns the saved copy of a list, whatever its age, or nil. It fetches nothing.
func (c Cache) Saved(s policy.Source) policy.List {
	t, err := open(c.path(s, ".list"))
	if err != nil {
		return nil
	}
	return list{t, Shown(s.URL), s.Origin}
}

// Fetched is the Fetched of Status, without reading the list.
func (c Cache) Fetched(s policy.Source) time.Time {
	info, err := os.Stat(c.path(s, ".list"))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}
