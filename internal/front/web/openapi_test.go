package web_test

import (
	"encoding/json"
	"mime"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/roq-go/roq/internal/front/web"
)

// operation is a handler only so that a mux can find it.
type operation struct {
	http.Handler
	*openapi3.Operation
}

// operations finds the operation of a request. Its schemas refuse a field that they do not describe.
var operations = sync.OnceValues(func() (*http.ServeMux, error) {
	text, err := json.Marshal(web.OpenAPI())
	if err != nil {
		return nil, err
	}
	doc, err := openapi3.NewLoader().LoadFromData(text)
	if err != nil {
		return nil, err
	}
	for _, schema := range doc.Components.Schemas {
		schema.Value.AdditionalProperties.Has = new(false)
	}
	mux := http.NewServeMux()
	for path, item := range doc.Paths.Map() {
		for method, op := range item.Operations() {
			mux.Handle(method+" "+path, operation{Operation: op})
		}
	}
	return mux, nil
})

// checkDescribed fails the test unless a reply, and the request that got it, are as the OpenAPI document says.
func checkDescribed(t *testing.T, reply *http.Response, sent string, body []byte) {
	t.Helper()
	mux, err := operations()
	must(t, err)
	handler, pattern := mux.Handler(reply.Request)
	op, known := handler.(operation)
	if !known {
		return
	}
	check := func(what string, content *openapi3.MediaType, text []byte) {
		t.Helper()
		var doc any
		must(t, json.Unmarshal(text, &doc))
		if err := content.Schema.Value.VisitJSON(doc); err != nil {
			t.Errorf("the %s of %s: %.600s", what, pattern, err.Error())
		}
	}
	described := op.Responses.Status(reply.StatusCode)
	if reply.StatusCode >= http.StatusBadRequest {
		described = op.Responses.Default()
	} else if op.RequestBody != nil && op.RequestBody.Value.Content["application/json"] != nil && sent != "" {
		check("body", op.RequestBody.Value.Content["application/json"], []byte(sent))
	}
	contentType, _, _ := mime.ParseMediaType(reply.Header.Get("Content-Type")) // A reply without a body has none.
	switch {
	case described == nil || (contentType != "" || len(described.Value.Content) > 0) && described.Value.Content[contentType] == nil:
		t.Errorf("%s has replied with %d and %q, which is not described", pattern, reply.StatusCode, contentType)
	case contentType == "application/json":
		check("reply", described.Value.Content[contentType], body)
	}
}

func TestTheOpenAPIDocumentIsValidAndHasEveryRoute(t *testing.T) {
	simulate(t, 1, func(t *testing.T, p port) {
		doc, err := openapi3.NewLoader().LoadFromData([]byte(p.expect(nobody, "GET /api/openapi.json", "", 200, "")))
		must(t, err)
		must(t, doc.Validate(t.Context()))
		var described []string
		for path, item := range doc.Paths.Map() {
			for method, op := range item.Operations() {
				described = append(described, method+" "+path)
				for _, parameter := range op.Parameters {
					if parameter.Value.Description == "" {
						t.Errorf("%s %s does not explain %s", method, path, parameter.Value.Name)
					}
				}
			}
		}
		slices.Sort(described)
		served := slices.DeleteFunc(web.Patterns(), func(pattern string) bool { return !strings.Contains(pattern, " /api/") })
		if !slices.Equal(described, served) {
			t.Errorf("described %q\nserved    %q", described, served)
		}
	})
}
