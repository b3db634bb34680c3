package ticket

import (
	"context"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// Unsaved lists what one repository's folder holds that its branch does not.
func Unsaved(ctx context.Context, h host.Host, box *store.Sandbox, name string) (unsaved []string, err error) {
	t, err := take(h, box)
	if err != nil {
		return nil, err
	}
	defer t.end()
	for _, r := range t.repos() {
		if r.Name == name {
			unsaved = t.examine(ctx, r)
		}
	}
	return unsaved, nil
}
