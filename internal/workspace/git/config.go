package git

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

const (
	// maxConfigSize bounds a config file or an ignore file.
	maxConfigSize = 4 << 20
	// maxConfigSection bounds a section's header, which every key in the section repeats.
	maxConfigSection = 1024
)

// A Setting is one line of git's config. Key is as git prints it: only the subsection keeps its case.
type Setting struct{ Key, Value string }

// splitConfigKey returns the parts of a key. The subsection keeps its leading dot, so that an empty one differs from none.
func splitConfigKey(key string) (section, subsection, name string) {
	first, last := strings.IndexByte(key, '.'), strings.LastIndexByte(key, '.')
	if first < 0 {
		return "", "", key
	}
	return key[:first], key[first:last], key[last+1:]
}

// LastValue returns the value that holds for a key, or "" if it has none.
func LastValue(settings []Setting, key string) string {
	for _, s := range slices.Backward(settings) {
		if s.Key == key {
			return s.Value
		}
	}
	return ""
}

// ParseConfig reads the syntax of git-config(1), and follows no include. A name with no value gets "true".
// It passes over a bad line, at which git would refuse to run.
func ParseConfig(src string) []Setting {
	var settings []Setting
	for _, item := range scanConfig(src) {
		if item.name != "" {
			settings = append(settings, Setting{item.section + "." + item.name, item.value})
		}
	}
	return settings
}

// A configItem is a setting, or a section's header if it has no name. It lies at src[start:end].
type configItem struct {
	section, name, value string
	start, end           int
}

// scanConfig finds the items in a config. A setting reaches to the end of its line, and a header to its bracket.
func scanConfig(src string) []configItem {
	var items []configItem
	section := ""
	for rest := strings.TrimPrefix(src, "\ufeff"); ; {
		rest = strings.TrimLeft(rest, " \t\r\n")
		if rest == "" {
			return items
		}
		start := len(src) - len(rest)
		if rest[0] == '[' {
			section, rest = cutConfigSection(rest[1:])
			section = section[:min(len(section), maxConfigSection)]
			items = append(items, configItem{section: section, start: start, end: len(src) - len(rest)})
			continue
		}
		name, after := cutConfigName(rest, "-")
		after, hasValue := strings.CutPrefix(strings.TrimLeft(after, " \t"), "=")
		value := "true"
		if name != "" && hasValue {
			value, rest = cutConfigValue(after)
		} else {
			_, rest, _ = strings.Cut(after, "\n")
		}
		if name != "" {
			items = append(items, configItem{section, name, value, start, len(src) - len(rest)})
		}
	}
}

func cutConfigName(src, punctuation string) (name, rest string) {
	rest = strings.TrimLeftFunc(src, func(r rune) bool {
		return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune(punctuation, r)
	})
	return strings.ToLower(src[:len(src)-len(rest)]), rest
}

func cutConfigSection(src string) (section, rest string) {
	section, rest = cutConfigName(src, "-.")
	rest, quoted := strings.CutPrefix(strings.TrimLeft(rest, " \t\r"), `"`)
	if quoted {
		var sub []byte
		for ; rest != "" && rest[0] != '"' && rest[0] != '\n'; rest = rest[1:] {
			if rest[0] == '\\' && len(rest) > 1 && rest[1] != '\n' {
				rest = rest[1:]
			}
			sub = append(sub, rest[0])
		}
		section, rest = section+"."+string(sub), strings.TrimPrefix(rest, `"`)
	}
	return section, strings.TrimPrefix(rest, "]")
}

// cutConfigValue reads what follows an equals sign. The rest begins on the next line.
func cutConfigValue(src string) (value, rest string) {
	var out []byte
	quoted, end := false, 0 // end leaves out trailing space
scan:
	for ; src != "" && src[0] != '\n' && !strings.HasPrefix(src, "\r\n"); src = src[1:] {
		switch c := src[0]; {
		case !quoted && (c == '#' || c == ';'):
			break scan
		case !quoted && (c == ' ' || c == '\t' || c == '\r'):
			if len(out) > 0 {
				out = append(out, c)
			}
			continue
		case c == '"':
			quoted = !quoted
		case strings.HasPrefix(src, "\\\r\n"):
			src = src[2:]
		case c == '\\' && len(src) > 1:
			src = src[1:]
			if i := strings.IndexByte(`ntb"\`, src[0]); i >= 0 {
				out = append(out, "\n\t\b\"\\"[i])
			}
		case c != '\\':
			out = append(out, c)
		}
		end = len(out)
	}
	value, _, _ = strings.Cut(string(out[:end]), "\x00")
	_, rest, _ = strings.Cut(src, "\n")
	return value, rest
}

// FormatConfig writes settings so that git reads them back unchanged. It leaves out a key that no file can hold.
func FormatConfig(settings []Setting) string {
	var b strings.Builder
	last := ""
	for _, s := range settings {
		if !isConfigKey(s.Key) {
			continue
		}
		section, subsection, name := splitConfigKey(s.Key)
		if section+subsection != last {
			last = section + subsection
			b.WriteString(formatConfigHeader(section, subsection))
		}
		b.WriteString(formatConfigLine(name, s.Value))
	}
	return b.String()
}

// isConfigKey reports whether git would read a key back from a file as it is. Git ends a key at a NUL.
func isConfigKey(key string) bool {
	section, subsection, name := splitConfigKey(key)
	_, afterSection := cutConfigName(section, "-")
	_, afterName := cutConfigName(name, "-")
	return section != "" && afterSection == "" && name != "" && afterName == "" && name[0] > '9' &&
		!strings.ContainsAny(subsection, "\n\x00") && len(section)+len(subsection) < maxConfigSection
}

func formatConfigHeader(section, subsection string) string {
	if subsection == "" {
		return "[" + section + "]\n"
	}
	return "[" + section + " " + quoteConfig(subsection[1:]) + "]\n"
}

func formatConfigLine(name, value string) string {
	if strings.ContainsAny(value, "\"\\#;\t\r\n") || strings.Trim(value, " ") != value {
		value = quoteConfig(value)
	}
	return "\t" + name + " = " + value + "\n"
}

func quoteConfig(s string) string {
	quoted := []byte{'"'}
	for _, c := range []byte(s) {
		if i := strings.IndexByte("\n\"\\", c); i >= 0 {
			quoted = append(quoted, '\\', `n"\`[i])
		} else {
			quoted = append(quoted, c)
		}
	}
	return string(append(quoted, '"'))
}

// EditConfig returns src with exactly these values for a key, which is spelled as in a Setting. No values removes the key.
// The rest of the text stays, but for the header of a section that the edit leaves empty.
func EditConfig(src, key string, values []string) string {
	if !isConfigKey(key) {
		return src
	}
	section, subsection, name := splitConfigKey(key)
	var formatted strings.Builder
	for _, value := range values {
		formatted.WriteString(formatConfigLine(name, value))
	}
	lines := formatted.String()

	// The values take the place of the last old one, or else go to the end of the section.
	items := scanConfig(src)
	lastValue, lastInSection := -1, -1
	for i, item := range items {
		if item.section == section+subsection {
			lastInSection = i
			if item.name == name {
				lastValue = i
			}
		}
	}
	switch {
	case lastValue >= 0:
	case lines == "":
		return src
	case lastInSection >= 0:
		end := items[lastInSection].end
		return endConfigLine(src[:end]) + lines + strings.TrimPrefix(src[end:], "\n")
	default:
		return endConfigLine(src) + formatConfigHeader(section, subsection) + lines
	}

	var b strings.Builder
	copied := 0
	for i, item := range items {
		if item.section != section+subsection {
			continue
		}
		emptied := item.name == "" && lines == "" && holdsOnly(items[i+1:], name)
		if item.name != name && !emptied {
			continue
		}
		b.WriteString(strings.TrimRight(src[copied:item.start], " \t"))
		copied = item.end
		if b.Len() > 0 && !strings.HasSuffix(b.String(), "\n") {
			b.WriteByte('\n') // The item shared its line with a header.
		}
		if emptied && strings.HasPrefix(src[copied:], "\n") {
			copied++
		}
		if i == lastValue {
			b.WriteString(lines)
		}
	}
	return b.String() + src[copied:]
}

// holdsOnly reports whether the items before the next header are all settings of one name, and there are some.
func holdsOnly(items []configItem, name string) bool {
	for i, item := range items {
		if item.name != name {
			return i > 0 && item.name == ""
		}
	}
	return len(items) > 0
}

// endConfigLine returns src so ended that what follows starts a line, and does not continue a value.
func endConfigLine(src string) string {
	if src != "" && !strings.HasSuffix(src, "\n") {
		src += "\n"
	}
	if strings.HasSuffix(src, "\\\n") || strings.HasSuffix(src, "\\\r\n") {
		src += "\n"
	}
	return src
}

// UserConfigFiles returns where git looks for the system's and the user's settings. The files need not exist.
func UserConfigFiles(h host.Host) []string {
	files := []string{"/etc/gitconfig", xdgGitDir(h) + "/config", h.Home + "/.gitconfig"}
	for _, name := range []string{"GIT_CONFIG_SYSTEM", "GIT_CONFIG_GLOBAL"} {
		if path := h.Getenv(name); filepath.IsAbs(path) {
			files = append(files, path)
		}
	}
	return files
}

func xdgGitDir(h host.Host) string {
	if dir := h.Getenv("XDG_CONFIG_HOME"); filepath.IsAbs(dir) {
		return dir + "/git"
	}
	return h.Home + "/.config/git"
}

// IsHookName reports whether git would run a file of this name in a hooks directory.
func IsHookName(name string) bool {
	switch name {
	case "update", "proc-receive", "push-to-checkout", "reference-transaction", "sendemail-validate", "fsmonitor-watchman":
		return true
	}
	return strings.HasPrefix(name, "pre-") || strings.HasPrefix(name, "post-") || strings.HasPrefix(name, "p4-") ||
		strings.HasSuffix(name, "-msg")
}
