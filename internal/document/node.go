package document

import "go.yaml.in/yaml/v3"

// The YAML tags that parsing gives to scalars.
const (
	TagString = "!!str"
	TagInt    = "!!int"
	TagFloat  = "!!float"
	TagBool   = "!!bool"
	TagNull   = "!!null"
	TagTime   = "!!timestamp"
	TagMerge  = "!!merge"
)

// IsNull reports whether a value is null or left out.
func IsNull(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && node.ShortTag() == TagNull
}

// Unalias returns what an alias stands for, and any other node as it is.
func Unalias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// Child returns the value of a mapping's key, which a merge key may bring, or nil.
func Child(node *yaml.Node, key string) *yaml.Node {
	var merged []*yaml.Node
	for i := 0; node.Kind == yaml.MappingNode && i+1 < len(node.Content); i += 2 {
		switch name, value := Unalias(node.Content[i]), Unalias(node.Content[i+1]); {
		case name.ShortTag() == TagMerge:
			merged = append(merged, MergedBy(value)...)
		case name.Value == key:
			return value
		}
	}
	for _, base := range merged {
		if value := Child(Unalias(base), key); value != nil {
			return value
		}
	}
	return nil
}

// MergedBy returns the mappings that a merge key's value names.
func MergedBy(value *yaml.Node) []*yaml.Node {
	if value.Kind == yaml.SequenceNode {
		return value.Content
	}
	return []*yaml.Node{value}
}
