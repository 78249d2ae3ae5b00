package level

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"strings"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/roq-go/roq/bsonproto"
)

// Decode is [bsonproto.Unmarshal] for a document that must be understood whole. It fails on a field
// that doc's type lacks, since to skip that would change the document's meaning.
func Decode(data []byte, doc any) error {
	if err := bsonproto.Unmarshal(data, doc); err != nil {
		return err
	}
	return checkKnown(bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: data}, reflect.TypeOf(doc))
}

func checkKnown(value bson.RawValue, t reflect.Type) error {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if value.Type != bson.TypeEmbeddedDocument && value.Type != bson.TypeArray {
		return nil
	}
	elements, err := bson.Raw(value.Value).Elements()
	if err != nil {
		return err
	}
	for _, e := range elements {
		var inner reflect.Type
		switch t.Kind() {
		case reflect.Struct:
			inner = fieldsOf(t)[e.Key()]
		case reflect.Slice, reflect.Map:
			inner = t.Elem()
		}
		if inner == nil {
			return fmt.Errorf("the field %.64q is unknown to this version of RoQ", e.Key())
		}
		if err := checkKnown(e.Value(), inner); err != nil {
			return err
		}
	}
	return nil
}

// knownFields caches fieldsOf by type.
var knownFields sync.Map

// fieldsOf returns the types of a struct's fields by their names in BSON.
func fieldsOf(t reflect.Type) map[string]reflect.Type {
	if cached, ok := knownFields.Load(t); ok {
		return cached.(map[string]reflect.Type)
	}
	fields := map[string]reflect.Type{}
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("bson"), ",")
		switch {
		case options == "inline":
			maps.Copy(fields, fieldsOf(field.Type))
		case field.IsExported() && name != "-":
			fields[cmp.Or(name, strings.ToLower(field.Name))] = field.Type
		}
	}
	knownFields.Store(t, fields)
	return fields
}
