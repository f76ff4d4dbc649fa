// What every hand-written autograd node needs, across PyTorch's releases.
#pragma once

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/dynamo/compiled_autograd.h>

#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace mygemm::binding {

namespace autograd = torch::autograd;
namespace compiled = torch::dynamo::autograd;
using autograd::variable_list;

/// PyTorch holds nodes by shared_ptr up to 2.12 and by intrusive_ptr from 2.13.
using HeldNode = decltype(autograd::Edge::function);

template <class Node, class... Arguments>
auto make_node(Arguments&&... arguments) {
  if constexpr (std::is_same_v<HeldNode, std::shared_ptr<autograd::Node>>) {
    // deleteNode frees a long chain of nodes without recursion. The call is found through its
    // argument's namespace, so that it need not exist where this branch is dropped.
    return std::shared_ptr<Node>(new Node(std::forward<Arguments>(arguments)...),
                                 [](Node* node) { deleteNode(node); });
  } else {
    return c10::make_intrusive<Node>(std::forward<Arguments>(arguments)...);
  }
}

/// Shows a finished node to torch.autograd.graph.node_creation_hook, if this PyTorch has that.
template <class Held, class = void>
struct CreationHooks {
  static void fire(const Held& /*node*/) {}
};

template <class Held>
struct CreationHooks<Held, decltype(fire_node_creation_hooks(std::declval<Held>()))> {
  static void fire(const Held& node) { fire_node_creation_hooks(node); }
};

/// Puts a call of kGradients, which takes `grads` and the packed values, into compiled autograd's
/// graph.
template <auto kGradients, class... Values>
variable_list trace(const autograd::Node& node, const variable_list& grads,
                    compiled::SwapSavedVariables& saved, const Values&... values) {
  const auto& compiler = compiled::getPyCompilerInterface();
  static const std::string function =
      compiler->bind_function(saved.get_py_compiler(), node.name(), kGradients,
                              {compiled::IValuePacker<Values>::packed_type()...});
  compiled::PackedArgs packed;
  (packed.pack(values), ...);
  using Metadata = std::vector<std::optional<autograd::InputMetadata>>;
  return compiler->call_function(
      saved.get_py_compiler(), "apply_functional", function, grads, packed.vec(),
      compiled::IValuePacker<Metadata>::pack(compiled::get_input_metadata(node.next_edges())));
}

}  // namespace mygemm::binding
