package workspace

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/layout"
	"github.com/paddock-sandbox/paddock/internal/regular"
	"github.com/paddock-sandbox/paddock/internal/spec"
)

const (
	// maxStandIns and maxStandInSize bound the files whose staged content is fetched from git.
	maxStandIns    = 16
	maxStandInSize = 64 << 10
)

// guardSecrets masks what the scan found, but for the files that git tracks.
//
// A sandbox can write the index, so being listed there proves nothing. A file is shown only if its content is
// the staged content, which the sandbox can read anyway. If the two differ, the staged content stands in for
// the file: masked, `git commit -a` would commit it empty.
func (p *planner) guardSecrets(ctx context.Context) (standIns []layout.Mount) {
	byTop := map[string][]node{}
	for _, n := range p.secrets {
		top := filepath.Dir(n.path)
		for top != "/" && p.repos[top].gitDir == "" {
			top = filepath.Dir(top)
		}
		byTop[top] = append(byTop[top], n)
	}
	fetched := 0
	for _, top := range slices.Sorted(maps.Keys(byTop)) {
		r := p.repos[top]
		staged := p.staged(top, byTop[top])
		for queue := byTop[top]; len(queue) > 0 && p.step(); queue = queue[1:] {
			n := queue[0]
			hash, tracked := staged[n.path]
			switch {
			case tracked && n.isDir():
				p.cover(n.path, layout.Protect)
				for _, entry := range p.listAll(n.path) {
					child := p.resolve(n.path + "/" + entry.Name())
					if child.exists() && p.writable(child.path) && p.first("secret", child.path, "") {
						queue = append(queue, child)
					}
				}
			case !tracked || !n.isFile():
				p.cover(n.path, layout.Mask)
			case p.holds(n, r, hash):
				p.cover(n.path, layout.Protect)
			default:
				p.cover(n.path, layout.Mask)
				data, err := []byte(nil), regular.ErrTooLarge
				if fetched++; fetched <= maxStandIns && p.run == nil {
					data, err = p.blob(ctx, r, hash)
				}
				if err != nil {
					p.notice("%s is tracked but changed, so it is masked: do not commit it from inside", p.show(n.path))
					continue
				}
				p.notice("%s differs from what git has staged: the sandbox sees the staged content", p.show(n.path))
				p.standIns[n.path] = true
				// It lies over the mask, so without it the file is only empty.
				standIns = append(standIns,
					layout.Mount{Kind: layout.File, Target: n.path, Data: data, Mode: n.info.Mode().Perm(), Optional: true})
			}
		}
	}
	return standIns
}

// staged returns the hashes that top's index has for files at or below the secrets, by real path.
// A directory that holds such a file is listed with no hash.
func (p *planner) staged(top string, secrets []node) map[string]string {
	r := p.repos[top]
	if !p.writable(r.gitDir) || p.Guards.Git == spec.GitHidden {
		return nil
	}
	wanted, end := map[string]bool{}, ""
	for _, n := range secrets {
		name := n.path[len(top)+1:]
		wanted[name], end = true, max(end, name+"0") // "0" sorts just after "/"
	}
	staged := map[string]string{}
	// Of a split index's two entries, the later wins.
	for _, file := range append(p.sharedIndexes(r.gitDir), "index") {
		f, size, err := regular.Open(p.openFile, r.gitDir+"/"+file, maxIndex-p.indexRead)
		if err != nil {
			continue
		}
		p.indexRead += size
		readIndex(f, r.hashSize(), func(e indexEntry) bool {
			name := e.name
			for i := range len(name) + 1 {
				if (i == len(name) || name[i] == '/') && wanted[string(name[:i])] {
					staged[top+"/"+string(name)] = hex.EncodeToString(e.hash)
					for ; i < len(name); i++ {
						if name[i] == '/' {
							staged[top+"/"+string(name[:i])] = ""
						}
					}
					break
				}
			}
			return string(name) < end && len(staged) < maxCovers
		})
		f.Close()
	}
	return staged
}

func (r repo) hashSize() int {
	if lastValue(r.config.settings, "extensions.objectformat") == "sha256" {
		return sha256.Size
	}
	return sha1.Size
}

func (r repo) blobHash(data []byte) string {
	h := sha1.New()
	if r.hashSize() == sha256.Size {
		h = sha256.New()
	}
	fmt.Fprintf(h, "blob %d\x00%s", len(data), data)
	return hex.EncodeToString(h.Sum(nil))
}

// holds reports whether a file's content is the blob with this hash.
func (p *planner) holds(n node, r repo, hash string) bool {
	data, err := regular.Read(p.openFile, n.path, min(maxFile, int64(maxBytesRead-p.bytesRead)))
	p.bytesRead += len(data)
	return err == nil && r.blobHash(data) == hash
}

// blob fetches a blob that the sandbox could read for itself. git sees the repository's objects and nothing else of it:
// its config could make a missing object run a command.
func (p *planner) blob(ctx context.Context, r repo, hash string) ([]byte, error) {
	if hash == "" {
		return nil, regular.ErrIrregular
	} else if hash == r.blobHash(nil) {
		return nil, nil
	}
	objects := r.common + "/objects"
	if !p.selfContained(objects, hash) {
		return nil, errors.New("the objects lead out of the workspace")
	}
	scratch := filepath.Join(p.stateDir, fmt.Sprint("empty-", r.hashSize(), ".git"))
	config := ""
	if r.hashSize() == sha256.Size {
		config = formatConfig([]setting{{"core.repositoryformatversion", "1"}, {"extensions.objectformat", "sha256"}})
	}
	if _, err := os.Stat(scratch + "/HEAD"); err != nil {
		err = errors.Join(os.MkdirAll(scratch+"/refs", 0o700),
			regular.Cache(scratch+"/config", config), regular.Cache(scratch+"/HEAD", "ref: refs/heads/none\n"))
		if err != nil {
			return nil, err
		}
	}
	return p.git(ctx, maxStandInSize, []string{"GIT_DIR=" + scratch, "GIT_OBJECT_DIRECTORY=" + objects}, "cat-file", "blob", hash)
}

// selfContained reports whether git can look for an object without being led to another repository's.
func (p *planner) selfContained(objects, hash string) bool {
	if !p.writable(objects) {
		return false
	}
	paths := []string{"", "/info", "/pack", "/" + hash[:2], "/" + hash[:2] + "/" + hash[2:]}
	for _, path := range paths {
		if n := p.lstat(objects + path); n.exists() && !n.isDir() && !n.isFile() {
			return false
		}
	}
	return !p.lstat(objects+"/info/alternates").exists() &&
		!slices.ContainsFunc(p.listAll(objects+"/pack"), func(e fs.DirEntry) bool { return !e.IsDir() && !e.Type().IsRegular() })
}
