package web_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"
)

func TestARefusalReachesAClientHoweverMuchItHasSent(t *testing.T) {
	const size = 17 << 20
	simulate(t, 1, func(t *testing.T, p port) {
		addr := strings.TrimPrefix(p.Node(0).URL(), "http://")
		for route, status := range map[string]int{"queues/q/call": 413, "queues/q/call?timeout=x": 400, "absent": 404, "queues": 400} {
			for _, sent := range []int{0, size} {
				conn, err := p.Dial(t.Context(), addr)
				must(t, err)
				began := time.Now()
				_, err = fmt.Fprintf(conn, "POST /api/%s HTTP/1.1\r\nHost: %s\r\nConnection: close\r\nContent-Length: %d\r\n\r\nx", route, addr, size+1)
				must(t, err)
				_, err = conn.Write(make([]byte, sent))
				must(t, err)
				reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
				must(t, err)
				text, err := io.ReadAll(reply.Body)
				if reply.StatusCode != status || err != nil || time.Since(began) > time.Second {
					t.Errorf("%s with %d bytes: got %d %s, %v after %v; want %d at once", route, sent, reply.StatusCode, text, err, time.Since(began), status)
				}
				must(t, reply.Body.Close())
				must(t, conn.Close())
			}
		}
	})
}
