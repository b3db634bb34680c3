package paddock_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock"
)

// A tool for an agent: each call runs a shell line in one sandbox. main must start with paddock.Main().
func Example() {
	ctx := context.Background()
	cfg := paddock.Config{Allow: []string{"docs.example.com"}}
	box, err := cfg.Ensure(ctx, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer box.Close()

	for _, line := range []string{"curl -fs https://docs.example.com", "curl -fs https://elsewhere.example.com"} {
		result, err := box.Exec(ctx, paddock.Job{Args: paddock.Shell(line), Timeout: time.Minute})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%d %q, refused: %v\n", result.Status, result.Stdout, strings.Contains(result.Notes, "elsewhere.example.com"))
	}
	// Output:
	// 0 "hello", refused: false
	// 22 "", refused: true
}

func ExampleConfig() {
	cfg := paddock.Config{
		Level:   paddock.Strict,
		Secrets: []paddock.Secret{{Name: "API_KEY", Value: "made-up-key", Hosts: []string{"api.example.com"}}},
		Env:     []string{"STAGE=test"},
		Shares:  []paddock.Share{{Path: "~/datasets", Inside: "/mnt/data"}},
		Files:   map[string][]byte{"~/task.txt": []byte("count the rows\n")},
	}
	cmd, err := cfg.Command(context.Background(), paddock.Job{Stdout: os.Stdout, Args: paddock.Shell(`
		cat ~/task.txt; ls /mnt/data; echo $STAGE
		touch new || echo "the workspace is read-only"
		[ "$API_KEY" != made-up-key ] && echo "the key is a stand-in"
		curl -s -H "Authorization: Bearer $API_KEY" https://api.example.com`)}, paddock.Access{})
	if err != nil {
		log.Fatal(err)
	}
	if err := cmd.Run(); err != nil {
		log.Fatal(err)
	}
	// Output:
	// count the rows
	// rows.csv
	// test
	// the workspace is read-only
	// the key is a stand-in
	// the key is right
}

func ExampleLoad() {
	cfg, err := paddock.Load(".", func(_ string, asks []string) error {
		fmt.Println("the project asks for:", asks)
		return nil // once the user has agreed
	})
	if err != nil {
		log.Fatal(err)
	}
	description, err := cfg.Describe(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("the model is told:", strings.Contains(description, "cdn.example.com"))
	// Output:
	// the project asks for: [line 1: network allow cdn.example.com]
	// the model is told: true
}

func ExampleConfig_Command() {
	cfg := paddock.Config{HideGit: true}
	userAgrees := func(line string) bool { return line == "git rev-list --count HEAD" } // a real agent asks
	for _, line := range []string{"ls .git", "git rev-list --count HEAD"} {
		access := paddock.Access{Git: paddock.NeedsGit(line) && userAgrees(line)}
		cmd, err := cfg.Command(context.Background(), paddock.Job{Args: paddock.Shell(line), Timeout: time.Minute}, access)
		if err != nil {
			log.Fatal(err)
		}
		out, _ := cmd.Output()
		fmt.Printf("%s: %q\n", line, out)
	}
	// Output:
	// ls .git: ""
	// git rev-list --count HEAD: "1\n"
}

func ExampleConfig_Ensure() {
	var cfg paddock.Config
	for range 2 {
		box, err := cfg.Ensure(context.Background(), func() error {
			fmt.Println("start a sandbox? yes")
			return nil
		})
		if err != nil {
			log.Fatal(err)
		}
		defer box.Close()
		fmt.Println("started:", box.Started())
	}
	// Output:
	// start a sandbox? yes
	// started: true
	// started: false
}

func ExampleSandbox_Exec() {
	ctx := context.Background()
	box, err := new(paddock.Config).Ensure(ctx, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer box.Close()

	// Streamed, with input. The status is no error.
	result, err := box.Exec(ctx, paddock.Job{Args: paddock.Shell("sort; exit 3"), Stdin: strings.NewReader("b\na\n"), Stdout: os.Stdout})
	fmt.Println(result.Status, err)

	// Captured, up to a size.
	result, _ = box.Exec(ctx, paddock.Job{Args: []string{"seq", "1000"}, MaxOutput: 4})
	fmt.Printf("%q %v\n", result.Stdout, result.Truncated)

	_, err = box.Exec(ctx, paddock.Job{Args: []string{"sleep", "600"}, Timeout: 10 * time.Millisecond})
	fmt.Println(errors.Is(err, paddock.ErrTimeout))
	// Output:
	// a
	// b
	// 3 <nil>
	// "1\n2\n" true
	// true
}

func ExampleSandbox_FS() {
	ctx := context.Background()
	box, err := new(paddock.Config).Ensure(ctx, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer box.Close()

	files := box.FS(ctx, ".")
	if err := errors.Join(files.MkdirAll("notes", 0o755), files.WriteFile("notes/plan.md", []byte("first, read"), 0o644)); err != nil {
		log.Fatal(err)
	}
	fmt.Println(fs.Glob(files, "notes/*.md"))
	fmt.Println(files.RemoveAll("notes"))

	dotenv, _ := files.ReadFile(".env")
	fmt.Println(strings.HasPrefix(string(dotenv), "TOKEN=paddock-stand-in-"))
	// Output:
	// [notes/plan.md] <nil>
	// <nil>
	// true
}

func ExampleConfig_approve() {
	cfg := paddock.Config{Approve: func(_ context.Context, host string, port int) bool {
		fmt.Printf("let it reach %s:%d? yes\n", host, port)
		return true
	}}
	cmd, err := cfg.Command(context.Background(), paddock.Job{Args: []string{"curl", "-s", "https://docs.example.com"}}, paddock.Access{})
	if err != nil {
		log.Fatal(err)
	}
	out, err := cmd.Output()
	fmt.Println(string(out), err)
	// Output:
	// let it reach docs.example.com:443? yes
	// hello <nil>
}

func ExampleConfig_Events() {
	cfg := paddock.Config{Name: "audited"}
	start := time.Now()
	cmd, err := cfg.Command(context.Background(), paddock.Job{Args: []string{"curl", "-s", "http://elsewhere.example.com"}}, paddock.Access{})
	if err != nil {
		log.Fatal(err)
	}
	if err := cmd.Run(); err != nil {
		log.Fatal(err)
	}
	for event, err := range cfg.Events(start) {
		if err != nil {
			log.Fatal(err)
		} else if event.Verdict == "refused" {
			fmt.Println(event.Verdict, event.Host, event.Port)
		}
	}
	// Output: refused elsewhere.example.com 80
}

func ExampleAvailable() {
	ctx := context.Background()
	if err := paddock.Available(ctx, paddock.Kubernetes, paddock.Standard); errors.Is(err, paddock.ErrUnavailable) {
		fmt.Println("no cluster here") // err has the reason and the fix
	}
	box, err := (&paddock.Config{BestEffort: true}).Ensure(ctx, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer box.Close()
	if reason := box.Fallback(); reason != nil {
		fmt.Println("no sandbox:", reason)
	}
	// Output: no cluster here
}

func ExampleNeedsGit() {
	fmt.Println(paddock.NeedsGit("make && git commit -am done"), paddock.NeedsGit("grep git README.md"))
	// Output: true false
}
