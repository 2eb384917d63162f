"""The frozen, validated types that every layer speaks. No torch."""
