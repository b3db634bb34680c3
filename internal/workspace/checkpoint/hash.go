package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// readFiles sets the digest of each regular file. It takes the digest from the cache if the file's stamp is unchanged.
func (sc *scan) readFiles(ctx context.Context, cache listing) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(cap(sc.workers))
	var filesRead, gitRead int64
	for i := range sc.entries {
		e := &sc.entries[i]
		if e.kind != Regular {
			continue
		}
		for len(cache) > 0 && cache[0].path != e.path && comparePaths(cache[0].path, e.path) < 0 {
			cache = cache[1:]
		}
		if len(cache) > 0 && cache[0].path == e.path && cache[0].stamp == e.stamp && cache[0].size == e.size {
			e.sum, cache = cache[0].sum, cache[1:]
			continue
		}
		limit, read := sc.limits.file, &filesRead
		if e.role == gitObject {
			limit, read = sc.limits.object, &gitRead
		}
		if e.size > limit {
			e.markUnread(fmt.Sprintf("larger than %d MiB", limit>>20))
			continue
		}
		if *read+e.size > sc.limits.bytes {
			e.markUnread(fmt.Sprintf("past the first %d MiB of new content", sc.limits.bytes>>20))
			continue
		}
		*read += e.size
		if ctx.Err() != nil {
			group.Go(ctx.Err)
			break
		}
		group.Go(func() error { return sc.readFile(e) })
	}
	return group.Wait()
}

// readFile hashes one file, and stores its content if storeContent is set. An unreadable file becomes Unread.
func (sc *scan) readFile(e *entry) error {
	sc.progress.Add(1)
	file, size, err := safefs.OpenRegular(sc.roots.open, e.path, max(e.size, sc.limits.file))
	if err != nil {
		e.markUnread(strings.ToLower(errorReason(err)))
		return nil
	}
	defer file.Close()
	if !sc.storeContent {
		if e.sum, e.size, err = hashAndCopy(nil, file, size); err != nil {
			e.markUnread(errorReason(err))
		}
		return nil
	}
	if e.sum, e.size, err = sc.batch.put(file, size); err != nil {
		return storeError(errors.New(msg.Escape(err.Error())))
	}
	tick := fineTick
	if e.stamp.ctime%uint64(time.Second) == 0 {
		tick = coarseTick
	}
	var st unix.Stat_t
	changedWhileRead := unix.Fstat(int(file.Fd()), &st) != nil || stampOf(&st) != e.stamp
	tooRecent := int64(e.stamp.ctime) > sc.began.Add(-tick).UnixNano()
	if changedWhileRead || tooRecent {
		e.stamp = stamp{}
	} else {
		sc.cacheOutdated.Store(true)
	}
	return nil
}
