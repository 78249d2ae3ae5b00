package web_test

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"
)

// slowReader takes five seconds for each 100 bytes.
type slowReader struct{ io.Reader }

func (r slowReader) Read(b []byte) (int, error) {
	time.Sleep(5 * time.Second)
	return r.Reader.Read(b[:min(len(b), 100)])
}

func TestAQueueIsExportedAndImported(t *testing.T) {
	simulate(t, 1, func(t *testing.T, p port) {
		payloads := []string{"a", strings.Repeat("b", 1500)}
		p.publish("key", payloads...)
		p.expect(nobody, "GET /api/queues/absent/export", "", 404, "does not exist")
		file := p.expect(nobody, "GET /api/queues/q/export", "", 200, "")

		p.expect(nobody, "POST /api/queues/copy/import", file[:len(file)-1], 400, "")
		p.expect(nobody, "GET /api/queues/copy", "", 404, "")
		// This takes longer than the server's limits on an ordinary request.
		if reply := p.send(nobody, "POST /api/queues/copy/import", slowReader{strings.NewReader(file)}); reply.StatusCode != http.StatusOK {
			t.Fatalf("a slow import gets %s", reply.Status)
		}
		p.expect(nobody, "POST /api/queues/copy/import", file, 200, `"already_imported":true`)
		if got := get[messagePage](p, "/api/queues/copy/messages").payloads(); !slices.Equal(got, payloads) {
			t.Errorf("the copy has %.20q", got)
		}

		p.expect(nobody, "POST /api/queues", `{"name":"brief","storage":{"max_age_ms":1000}}`, 201, "")
		p.expect(nobody, "POST /api/queues/brief/import", file, 409, "add ?yes=true")
		p.expect(nobody, "POST /api/queues/brief/import?yes=true", file, 200, `"messages":2`)
	})
}

func TestAnExportThatFailsMidwayIsCutOff(t *testing.T) {
	simulate(t, 1, func(t *testing.T, p port) {
		p.publish("key", slices.Repeat([]string{strings.Repeat("x", 256<<10)}, 24)...)
		reply := p.send(nobody, "GET /api/queues/q/export", nil)
		time.Sleep(time.Minute)
		if _, err := io.Copy(io.Discard, reply.Body); reply.StatusCode != http.StatusOK || err == nil {
			t.Errorf("a stalled reader gets %s, and the error %v", reply.Status, err)
		}
	})
}
