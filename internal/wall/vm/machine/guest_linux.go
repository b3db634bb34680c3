package machine

import (
	"bufio"
	"io"
	"os"

	"github.com/paddock-sandbox/paddock/internal/guest"
)

// serveGuest runs the guest. Each line on its standard input is a mark from the host, and starts a new link.
func serveGuest() error {
	type opened struct {
		port *os.File
		err  error
	}
	ports := make(chan opened)
	go func() {
		var current opened
		marks := bufio.NewScanner(os.Stdin)
		for marks.Scan() {
			// Closing the port ends the old link and discards its unread input. The host skips the old link's output
			// by looking for the mark.
			current.port.Close()
			current.port, current.err = openPort(LinkPort)
			if current.err == nil {
				_, current.err = current.port.Write(marks.Bytes())
			}
			ports <- current
		}
		ports <- opened{err: io.ErrUnexpectedEOF}
	}()
	return guest.ServeEach(func() (io.ReadWriteCloser, error) {
		o := <-ports
		return o.port, o.err
	})
}
