package hostfs

import (
	"testing"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

func BenchmarkBuild(b *testing.B) {
	h, err := host.Current()
	if err != nil {
		b.Fatal(err)
	}
	for name, uid := range map[string]int{"root": 0, "user": 1000} {
		b.Run(name, func(b *testing.B) {
			h.UID = uid
			for b.Loop() {
				if _, err := Build(h, Options{}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
