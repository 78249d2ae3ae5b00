package notation

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/roq-go/roq/client"
)

func TestParseMessage(t *testing.T) {
	t.Parallel()
	zone := time.FixedZone("", 3600)
	noon := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	k, ab := []byte("k"), client.Headers{"a": "1", "b": "2"}
	defaults := client.Outgoing{Key: k, Headers: ab, Delay: time.Second, TTL: time.Hour}
	for text, want := range map[string]client.Outgoing{
		` {} `:         defaults,
		`{"id":"é 1"}`: {Key: k, ID: "é 1", Headers: ab, Delay: time.Second, TTL: time.Hour},
		`{"key":"","payload":"\ud83d\ude00\\ud800","delay":"0"}`:                                   {Payload: []byte(`😀\ud800`), Headers: ab, TTL: time.Hour},
		`{"headers":{"B":"3","c":""},"delay":"1 day","ttl":"2d"}`:                                  {Key: k, Headers: client.Headers{"a": "1", "b": "3", "c": ""}, Delay: 24 * time.Hour, TTL: 48 * time.Hour},
		`{"at":"2026-03-01 13:00","headers":null}`:                                                 {Key: k, Headers: ab, At: noon, TTL: time.Hour},
		`{"at":"2026-03-01 14:00:00+02:00","exchange":1,"offset":7,"time":"2001-01-01T00:00:00Z"}`: {Key: k, Headers: ab, At: noon, TTL: time.Hour},
	} {
		got, err := ParseMessage([]byte(text), defaults, zone)
		if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); err != nil || diff != "" {
			t.Errorf("%s: error %v, and the difference:\n%s", text, err, diff)
		}
	}
}

func TestParseMessageNamesTheCause(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		`null`:                                       "want a JSON object",
		`[{"key":"k"}]`:                              "got an array",
		`{`:                                          "does not end",
		`{"key":k}`:                                  "bad JSON at byte 8",
		`{"key":"k"}{"key":"l"}`:                     "follows the JSON object",
		`{"payload":"p"}`:                            `no "key"`,
		`{"key":"k","paylod":"p"}`:                   `unknown field "paylod"`,
		`{"key":"k","headers":{"n":null}}`:           "is null",
		`{"key":"k","payload":null}`:                 "is null",
		`{"key":"k","id":null}`:                      `"id" is null or empty`,
		`{"key":"k","id":""}`:                        `"id" is null or empty`,
		`{"key":"k","id":17}`:                        "tostring",
		`{"key":1}`:                                  `"key" has a JSON number, and must be a string`,
		`{"key":"k","payload":{"a":1}}`:              "tojson",
		`{"key":"k","key_base64":""}`:                "not both",
		`{"key_base64":"?"}`:                         "illegal base64",
		"{\"key\":\"caf\xe9\"}":                      "not UTF-8",
		"{\x00}\x00":                                 "not UTF-8",
		`{"key":"\udce9"}`:                           `\udce9 is half of a character`,
		`{"key":"k","headers":{"n":1}}`:              "whose values are strings",
		`{"key":"k","headers":{"n":"","N":""}}`:      `"n" is given twice`,
		`{"key":"k","delay":5}`:                      "with a unit",
		`{"key":"k","delay":"-5s"}`:                  `"delay" is "-5s"`,
		`{"key":"k","delay":"1s","at":"2026-03-01"}`: "not both",
		`{"key":"k","at":"01/02/2026"}`:              "want a time",
		`{"key":"k","ttl":"0s"}`:                     "above 0",
		`{"key":"k","offset":"1"}`:                   "whole number",
		`{"key":"k","time":"noon"}`:                  "RFC 3339",
	} {
		if _, err := ParseMessage([]byte(text), client.Outgoing{}, time.UTC); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got error %v, want %q", text, err, want)
		}
	}
}

func TestWhatIsWrittenIsReadBack(t *testing.T) {
	t.Parallel()
	data := rapid.OneOf(rapid.SliceOf(rapid.Byte()), rapid.Map(rapid.String(), func(s string) []byte { return []byte(s) }))
	rapid.Check(t, func(t *rapid.T) {
		msg := client.Message{Key: data.Draw(t, "key"), Publisher: data.Draw(t, "publisher"), Payload: data.Draw(t, "payload"), Sent: time.Unix(1, 0)}
		text, err := json.Marshal(NewMessage(msg))
		if err != nil {
			t.Fatal(err)
		}
		got, err := ParseMessage(text, client.Outgoing{}, time.UTC)
		if diff := cmp.Diff(client.Outgoing{Key: msg.Key, Payload: msg.Payload}, got, cmpopts.EquateEmpty()); err != nil || diff != "" {
			t.Fatalf("%s: error %v, and the difference:\n%s", text, err, diff)
		}
	})
}
