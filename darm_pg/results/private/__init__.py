"""What only the worker reads: the homes with their trees and bounds, and the baskets that it remembers."""
