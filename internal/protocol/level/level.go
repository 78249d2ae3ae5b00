// Package level lets hosts of different versions share a cluster. A level is a number for what a
// version of RoQ understands, and a cluster's level is the one that all its hosts have reached.
// Nothing above the cluster's level is stored or sent, and nothing unknown is skipped.
package level

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"strconv"
	"strings"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/roq-go/roq/bsonproto"
)

const (
	// First is the level of a host, a client or a cluster that reports none.
	First = 1
	// Current is the level of this version.
	Current = 2
)

// Of returns the level that a reported number stands for.
func Of(reported int) int { return max(reported, First) }

// Encoder is a struct that is encoded as another value, which the functions here look at in its place.
type Encoder interface{ Encoded() any }

// Needed returns the lowest level that understands all of doc. A struct field that came with a later
// level has a tag such as `level:"2"`, which counts unless the field is zero.
func Needed(doc any) int { return needed(reflect.ValueOf(doc)) }

func needed(v reflect.Value) int {
	highest := First
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		return needed(v.Elem())
	case reflect.Slice:
		for i := 0; i < v.Len() && v.Type().Elem().Kind() != reflect.Uint8; i++ {
			highest = max(highest, needed(v.Index(i)))
		}
	case reflect.Map:
		for _, element := range v.Seq2() {
			highest = max(highest, needed(element))
		}
	case reflect.Struct:
		if encoder, ok := reflect.TypeAssert[Encoder](v); ok {
			return Needed(encoder.Encoded())
		}
		for field, value := range v.Fields() {
			if field.IsExported() && !isEmpty(value) {
				tagged, _ := strconv.Atoi(field.Tag.Get("level")) // A field without the tag counts as 0.
				highest = max(highest, tagged, needed(value))
			}
		}
	}
	return highest
}

func isEmpty(v reflect.Value) bool {
	return v.IsZero() || (v.Kind() == reflect.Slice || v.Kind() == reflect.Map) && v.Len() == 0
}

// Admit refuses a host whose version is below its cluster's level.
func Admit(cluster, host int) error {
	if Of(host) >= cluster {
		return nil
	}
	return bsonproto.Failf(bsonproto.ReasonInvalid,
		"the cluster is at level %d, and this version of roqd has only level %d: upgrade it", cluster, Of(host))
}

// OfCommand returns the level that a public command came with.
func OfCommand(cmd bsonproto.Command) int {
	if cmd > bsonproto.CmdRemoveUser {
		return 2
	}
	return First
}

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
	if encoder, ok := reflect.TypeAssert[Encoder](reflect.Zero(t)); ok {
		t = reflect.TypeOf(encoder.Encoded())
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
