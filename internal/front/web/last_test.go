package web_test

import (
	"io"
	"net/url"
	"slices"
	"strings"
	"testing"
)

func TestLastValuesAreReadPagedAndForgotten(t *testing.T) {
	simulate(t, 1, func(t *testing.T, p port) {
		const kept = "/api/queues/kept"
		p.expect(nobody, "GET /api/queues/q/last?key=k", "", 400, "--keep-last")
		p.expect(nobody, "POST /api/queues", `{"name": "kept", "storage": {}, "keyed": {"keep_last": true}}`, 201, "")
		p.expect(nobody, "POST "+kept+"/messages?key=page", "old", 201, "")
		p.expect(nobody, "POST "+kept+"/messages?key=page", "<script>", 201, "", "Content-Type", "text/html")
		if m := get[listedMessage](p, kept+"/last?key=page"); m.Payload != "<script>" || m.Offset != 2 {
			t.Errorf("got %+v", m)
		}
		for path, contentType := range map[string]string{"/last": "application/json", "/last/payload": "application/octet-stream"} {
			reply := p.send(nobody, "GET "+kept+path+"?key=page", nil)
			body, err := io.ReadAll(reply.Body)
			must(t, err)
			if h := reply.Header; h.Get("Content-Type") != contentType || h.Get("X-Content-Type-Options") != "nosniff" || !strings.Contains(string(body), "script") {
				t.Errorf("%s gives %q with %v", path, body, h)
			}
		}
		p.expect(nobody, "DELETE "+kept+"/last", "", 400, "which key")
		p.expect(nobody, "DELETE "+kept+"/last?prefix=p", "", 400, "no parameter")
		p.expect(nobody, "DELETE "+kept+"/last?key=page", "", 204, "")
		p.expect(nobody, "GET "+kept+"/last?key=page", "", 404, "no last value")

		for _, n := range numbers(1, 5) {
			p.expect(nobody, "POST "+kept+"/messages?key="+n, n, 201, "")
		}
		var got []string
		for page := (messagePage{Next: "last", More: true}); page.More; {
			page = get[messagePage](p, kept+"/messages?limit=2&from="+url.QueryEscape(page.Next))
			got = append(got, page.payloads()...)
		}
		if !slices.Equal(slices.Sorted(slices.Values(got)), numbers(1, 5)) {
			t.Errorf("the pages have %v", got)
		}
		p.expect(nobody, "PUT "+kept+"/groups/g", `{"from": "last"}`, 400, "only a new subscriber")
		p.expect(nobody, "POST "+kept+"/subscribers/s/rewind", `{"to": "last"}`, 400, "only a new subscriber")
	})
}
