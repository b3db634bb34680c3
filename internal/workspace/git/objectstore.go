package git

import (
	"bytes"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	// gitTimeout bounds one run of git, which may have to index a pack of many gigabytes.
	gitTimeout = 15 * time.Minute
	// maxConnectivityRuns bounds the runs of git that connected uses to find the broken objects among many.
	maxConnectivityRuns = 256
)

func newObjectHash(hashSize int) hash.Hash {
	if hashSize == sha256.Size {
		return sha256.New()
	}
	return sha1.New()
}

// hashSizeOf returns the length in bytes of an object name in a repository with these settings.
func hashSizeOf(settings []Setting) int {
	if LastValue(settings, "extensions.objectformat") == "sha256" {
		return sha256.Size
	}
	return sha1.Size
}

// isPartialClone reports whether a repository with these settings may lack objects that a remote has promised.
func isPartialClone(settings []Setting) bool {
	return slices.ContainsFunc(settings, func(s Setting) bool {
		return s.Key == "extensions.partialclone" || (strings.HasSuffix(s.Key, ".promisor") && isTrue(s.Value))
	})
}

// blobHash returns the raw object name of the blob with this content.
func blobHash(content []byte, hashSize int) string {
	sum := newObjectHash(hashSize)
	fmt.Fprintf(sum, "blob %d\x00", len(content))
	sum.Write(content)
	return string(sum.Sum(nil))
}

// An objectStore runs the user's git on the object database of one repository. Git is given an empty git directory in
// place of the real one, so it reads no config, follows no replace refs, and has no remote to fetch from.
type objectStore struct {
	ctx  context.Context
	host host.Host
	// scratch is the private directory in which the empty git directory is created.
	scratch string
	// dir is the object directory. shallow is the file that lists the shallow commits.
	dir, shallow string
	hashSize     int
	isPartial    bool
	// alternate is a second store to read, or "".
	alternate string
}

func newObjectStore(ctx context.Context, h host.Host, scratch, gitDir string, settings []Setting) *objectStore {
	return &objectStore{
		ctx: ctx, host: h, scratch: scratch, dir: gitDir + "/objects", shallow: gitDir + "/shallow",
		hashSize: hashSizeOf(settings), isPartial: isPartialClone(settings),
	}
}

// formatSettings returns the settings that declare the format of a repository with this hash size.
func formatSettings(hashSize int) []Setting {
	settings := []Setting{{"core.repositoryformatversion", "1"}}
	if hashSize == sha256.Size {
		settings = append(settings, Setting{"extensions.objectformat", "sha256"})
	}
	return settings
}

// emptyGitDir returns an empty git directory of the store's format, and creates it on first use.
func (s *objectStore) emptyGitDir() (string, error) {
	settings := append(formatSettings(s.hashSize), Setting{"core.bare", "true"})
	if s.isPartial {
		settings = append(settings, Setting{"extensions.partialclone", "none"})
	}
	config := FormatConfig(settings)
	dir := filepath.Join(s.scratch, "git-empty-"+digestOf(config))
	if fileStamp(dir+"/HEAD") != "" {
		return dir, nil
	}
	if err := os.MkdirAll(dir+"/refs", 0o700); err != nil {
		return "", err
	}
	if err := safefs.WriteCache(dir+"/config", config); err != nil {
		return "", err
	}
	return dir, safefs.WriteCache(dir+"/HEAD", "ref: refs/heads/none\n")
}

// run runs git with input as its standard input, and returns its standard output.
func (s *objectStore) run(input io.Reader, args ...string) (string, error) {
	stdout, _, err := s.output(input, args...)
	if err != nil {
		return "", err
	}
	return stdout, nil
}

// output is like run, but returns both output streams, even if git fails.
func (s *objectStore) output(input io.Reader, args ...string) (stdout, stderr string, err error) {
	gitDir, err := s.emptyGitDir()
	if err != nil {
		return "", "", err
	}
	ctx, cancel := context.WithTimeout(s.ctx, gitTimeout)
	defer cancel()
	cmd, err := s.host.Command(ctx, "git", args...)
	if err != nil {
		return "", "", err
	}
	cmd.Env = append(slices.DeleteFunc(cmd.Env, func(entry string) bool { return strings.HasPrefix(entry, "GIT_") }),
		"GIT_DIR="+gitDir, "GIT_OBJECT_DIRECTORY="+s.dir, "GIT_SHALLOW_FILE="+s.shallow, "GIT_CONFIG_NOSYSTEM=1",
		"GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_ALLOW_PROTOCOL=", "GIT_NO_LAZY_FETCH=1", "GIT_LITERAL_PATHSPECS=1", "GIT_FLUSH=0", "LC_ALL=C")
	if s.alternate != "" {
		cmd.Env = append(cmd.Env, "GIT_ALTERNATE_OBJECT_DIRECTORIES="+quoteConfig(s.alternate))
	}
	var out, complaints bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = input, &out, &complaints
	if err = cmd.Run(); err != nil {
		line, _, _ := strings.Cut(complaints.String(), "\n")
		err = fmt.Errorf("git: %w: %.200s", err, line)
	}
	return out.String(), complaints.String(), err
}

// withoutPromisor returns the store without a promisor remote, so that git reports a missing object instead of trying
// to fetch it.
func (s *objectStore) withoutPromisor() *objectStore {
	other := *s
	other.isPartial = false
	return &other
}

// withShallow returns the store with a different list of shallow commits.
func (s *objectStore) withShallow(list string) (*objectStore, error) {
	other := *s
	other.shallow = filepath.Join(s.scratch, "git-shallow")
	return &other, safefs.WriteCache(other.shallow, list)
}

// An objectInfo describes an object. kind is the object's type, or "" if the object does not exist.
type objectInfo struct {
	hash, kind string
	size       int64
}

// lookUp finds objects by names in the syntax of gitrevisions(7). The names must not contain newlines. A missing object
// has no entry in the result.
func (s *objectStore) lookUp(names []string) (map[string]objectInfo, error) {
	found := map[string]objectInfo{}
	if len(names) == 0 {
		return found, nil
	}
	out, err := s.withoutPromisor().run(strings.NewReader(joinLines(names)), "cat-file", "--batch-check", "--buffer")
	for i, line := range splitLines(out) {
		words := strings.Split(line, " ")
		if i < len(names) && len(words) == 3 && isHexHash(words[0], s.hashSize) {
			if size, err := strconv.ParseInt(words[2], 10, 64); err == nil {
				found[names[i]] = objectInfo{words[0], words[1], size}
			}
		}
	}
	return found, err
}

// revisions returns the input for `git rev-list --stdin` that selects what is reachable from wanted but not from known.
func revisions(wanted, known []string) io.Reader {
	var b strings.Builder
	b.WriteString(joinLines(wanted))
	for _, hash := range known {
		b.WriteString("^" + hash + "\n")
	}
	return strings.NewReader(b.String())
}

// connected returns the objects in wanted from which no missing object is reachable. The wanted objects must exist, and
// the known ones are assumed to be complete. If a batch fails the check, it is split in half and tried again.
func (s *objectStore) connected(wanted, known []string) map[string]bool {
	args := []string{"rev-list", "--objects", "--quiet", "--ignore-missing", "--stdin"}
	if s.isPartial {
		args = append(args, "--missing=allow-promisor")
	}
	valid := map[string]bool{}
	queue := [][]string{wanted}
	for runs := 0; len(queue) > 0 && runs < maxConnectivityRuns; runs++ {
		batch := queue[0]
		queue = queue[1:]
		if len(batch) == 0 {
			continue
		}
		_, err := s.run(revisions(batch, known), args...)
		if err == nil {
			for _, hash := range batch {
				valid[hash] = true
			}
		} else if len(batch) > 1 {
			queue = append(queue, batch[:len(batch)/2], batch[len(batch)/2:])
		}
	}
	return valid
}

// commits lists the commits that are reachable from wanted but not from known.
func (s *objectStore) commits(wanted, known []string) ([]string, error) {
	if len(wanted) == 0 {
		return nil, nil
	}
	out, err := s.run(revisions(wanted, known), "rev-list", "--ignore-missing", "--stdin")
	return splitLines(out), err
}
