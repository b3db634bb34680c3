package machine

import (
	"bufio"
	"io"
	"os"

	"github.com/paddock-sandbox/paddock/internal/guest"
)

// serveGuest starts a link for each mark that comes on standard input.
func serveGuest() error {
	type opened struct {
		port *os.File
		err  error
	}
	ports := make(chan opened)
	go func() {
		var o opened
		for marks := bufio.NewScanner(os.Stdin); marks.Scan(); ports <- o {
			// This ends the old link, and drops what it has not read. The host passes over what it had written.
			o.port.Close()
			if o.port, o.err = openPort(LinkPort); o.err == nil {
				_, o.err = o.port.Write(marks.Bytes())
			}
		}
		ports <- opened{err: io.ErrUnexpectedEOF}
	}()
	return guest.ServeEach(func() (io.ReadWriteCloser, error) {
		o := <-ports
		return o.port, o.err
	})
}
