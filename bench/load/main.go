// Load makes HTTP requests one after another and prints one figure. It obeys the proxy variables.
//
//	load connections COUNT URL   a new connection for each request; prints requests a second
//	load latency COUNT URL       one connection; prints the median request's time in milliseconds
package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"time"
)

func main() {
	figure, err := measure(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "load:", err)
		os.Exit(1)
	}
	fmt.Println(figure)
}

func measure(args []string) (float64, error) {
	usage := errors.New("usage: load connections|latency COUNT URL")
	if len(args) != 3 || args[0] != "connections" && args[0] != "latency" {
		return 0, usage
	}
	reconnect, url := args[0] == "connections", args[2]
	count, err := strconv.Atoi(args[1])
	if err != nil || count < 1 {
		return 0, usage
	}
	client := &http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: reconnect}}
	times := make([]time.Duration, count)
	var total time.Duration
	for i := range times {
		start := time.Now()
		if err := get(client, url); err != nil {
			return 0, err
		}
		times[i] = time.Since(start)
		total += times[i]
	}
	if reconnect {
		return float64(count) / total.Seconds(), nil
	}
	slices.Sort(times)
	return times[count/2].Seconds() * 1000, nil
}

func get(client *http.Client, url string) error {
	request, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+os.Getenv("API_KEY"))
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}
