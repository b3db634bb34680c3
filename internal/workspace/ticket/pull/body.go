package pull

import (
	"cmp"
	"context"
	"strings"
	"unicode"
)

const (
	// These bound what is taken from commits. The first two count characters.
	maxTitle  = 200
	maxBody   = 20_000
	maxListed = 100

	linksStart = "<!-- paddock:links -->"
	linksEnd   = "<!-- /paddock:links -->"
)

// clean returns at most so many characters of hostile text, without those that steer a terminal or reorder a line.
func clean(s string, most int) string {
	var kept []rune
	for _, c := range s {
		if len(kept) == most {
			kept[most-1] = '…'
			break
		}
		if c == '\n' || c == '\t' || !unicode.IsControl(c) && !unicode.Is(unicode.Bidi_Control, c) {
			kept = append(kept, c)
		}
	}
	return strings.TrimSpace(string(kept))
}

func line(s string, most int) string { return strings.Join(strings.Fields(clean(s, most)), " ") }

// describe words a request from the messages of its commits, oldest first.
func describe(ticketName string, messages []string) (title, body string) {
	title, body, _ = strings.Cut(messages[0], "\n")
	if title = line(title, maxTitle); !strings.Contains(title, ticketName) {
		title = strings.TrimSuffix(ticketName+": "+title, ": ")
	}
	if len(messages) > 1 {
		body = ""
		for _, message := range messages {
			subject, _, _ := strings.Cut(message, "\n")
			body += "- " + line(subject, maxTitle) + "\n"
		}
	}
	// A comment could hide words from a reviewer, or pass for the mark of the links.
	return line(title, maxTitle), clean(strings.ReplaceAll(clean(body, maxBody), "<!--", "&lt;!--"), maxBody)
}

// open makes the request for the commits, which are newest first.
func (r *repo) open(ctx context.Context, ticketName string, commits []string, o Options) (request, error) {
	oldest := commits[max(0, len(commits)-maxListed):]
	log, err := r.git(ctx, append(append([]string{"log", "-z", "--no-walk=unsorted", "--reverse", "--encoding=UTF-8", "--format=%B"}, oldest...), "--")...)
	if err != nil {
		return request{}, err
	}
	title, body := describe(ticketName, strings.SplitN(strings.TrimSuffix(log, "\x00"), "\x00", maxListed))
	return call[request](ctx, r, "POST", "", &fields{
		Title: cmp.Or(o.Title, title), Body: &body, Head: r.owner + ":" + r.Branch, Base: r.Base, Draft: o.Draft,
	})
}

// withLinks returns a body that lists the URLs. Of what is there, it changes only the links that it wrote.
func withLinks(body string, urls []string) string {
	if len(urls) == 0 {
		return body
	}
	const heading = "Pull requests for the same work:"
	block := linksStart + "\n" + heading + "\n- " + strings.Join(urls, "\n- ") + "\n"
	start := strings.LastIndex(body, linksStart)
	inside, after, closed := strings.Cut(body[max(start, 0):], linksEnd)
	if start < 0 || !closed {
		return body + "\n\n" + block + linksEnd
	}
	for text := range strings.Lines(strings.TrimPrefix(inside, linksStart)) {
		words := strings.Fields(text)
		isLink := len(words) == 2 && words[0] == "-" && strings.HasPrefix(words[1], "https://") && strings.Contains(words[1], "/pull/")
		if len(words) > 0 && !isLink && strings.TrimSpace(text) != heading {
			block += text
		}
	}
	// An edit in a browser ends every line with CR LF.
	if strings.ReplaceAll(inside, "\r", "") == strings.ReplaceAll(block, "\r", "") {
		return body
	}
	return body[:start] + block + linksEnd + after
}
