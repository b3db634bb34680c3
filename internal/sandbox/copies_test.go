package sandbox

import (
	"context"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/workspace/replica"
)

func TestOnlyTheLastSyncGivesUpOnASilentGuest(t *testing.T) {
	const timeout = 24 * time.Hour
	for way, want := range map[replica.Mode]time.Duration{replica.Bring: replica.IdleTimeout, replica.Both: timeout} {
		synctest.Test(t, func(t *testing.T) {
			ours, theirs := net.Pipe()
			defer theirs.Close()
			go func() { _, _ = io.Copy(io.Discard, theirs) }()
			client, err := protocol.NewClient(protocol.Conn{Stream: ours})
			if err != nil {
				t.Fatal(err)
			}
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			c, began := &replicator{client: client}, time.Now()
			if _, err := c.sync(ctx, way); err == nil || time.Since(began) != want {
				t.Errorf("the way %d ended after %v with %v", way, time.Since(began), err)
			}
		})
	}
}
