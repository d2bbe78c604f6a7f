//! Declares frozen copies of domain types, together with their conversions.

/// A frozen copy of the domain type `Domain`.
pub(super) trait Frozen<Domain>: Sized {
    /// Copies the fields that the frozen type has. Returns `None` for a variant that it lacks.
    fn from_domain(value: &Domain) -> Option<Self>;

    /// Converts to the domain type, whose newer fields get their defaults.
    fn into_domain(self) -> Domain;
}

impl<Domain, T: Frozen<Domain>> Frozen<Option<Domain>> for Option<T> {
    fn from_domain(value: &Option<Domain>) -> Option<Self> {
        value.as_ref().map_or(Some(None), |value| T::from_domain(value).map(Some))
    }

    fn into_domain(self) -> Option<Domain> {
        self.map(T::into_domain)
    }
}

impl<Domain, T: Frozen<Domain>> Frozen<Vec<Domain>> for Vec<T> {
    fn from_domain(values: &Vec<Domain>) -> Option<Self> {
        values.iter().map(T::from_domain).collect()
    }

    fn into_domain(self) -> Vec<Domain> {
        self.into_iter().map(T::into_domain).collect()
    }
}

impl<Domain, T: Frozen<Domain>> Frozen<Box<Domain>> for Box<T> {
    fn from_domain(value: &Box<Domain>) -> Option<Self> {
        T::from_domain(value).map(Box::new)
    }

    fn into_domain(self) -> Box<Domain> {
        Box::new((*self).into_domain())
    }
}

/// Marks types that are stored as they are.
macro_rules! freeze_scalars {
    ($($name:ty,)+) => {$(
        impl Frozen<$name> for $name {
            fn from_domain(value: &$name) -> Option<Self> {
                Some(Clone::clone(value))
            }

            fn into_domain(self) -> $name {
                self
            }
        }
    )+};
}

/// Declares structs. `..Default::default()` fills the fields that the domain type has gained.
macro_rules! freeze_structs {
    ($($name:ident { $($field:ident: $type:ty,)+ $(..$rest:expr)? })+) => {$(
        #[derive(Serialize, Deserialize)]
        pub(super) struct $name {
            $($field: $type,)+
        }

        impl Frozen<domain::$name> for $name {
            fn from_domain(value: &domain::$name) -> Option<Self> {
                Some(Self { $($field: Frozen::from_domain(&value.$field)?,)+ })
            }

            #[allow(clippy::needless_update, reason = "the domain type may have gained no field")]
            fn into_domain(self) -> domain::$name {
                domain::$name { $($field: self.$field.into_domain(),)+ $(..$rest)? }
            }
        }
    )+};
}

/// Declares an enum whose variants have fields. `from domain::PATH` names the module or enum whose
/// items have exactly these fields and convert into the domain type.
macro_rules! freeze_variants {
    (
        $name:ident from domain::$source:ident:
        $($variant:ident { $($field:ident: $type:ty),* $(,)? })+
    ) => {
        #[derive(Serialize, Deserialize)]
        pub(super) enum $name {
            $($variant { $($field: $type,)* },)+
        }

        impl Frozen<domain::$name> for $name {
            fn from_domain(value: &domain::$name) -> Option<Self> {
                match value {
                    $(domain::$name::$variant { $($field,)* .. } => {
                        Some(Self::$variant { $($field: Frozen::from_domain($field)?,)* })
                    })+
                    #[allow(unreachable_patterns, reason = "the domain type may have gained no variant")]
                    _ => None,
                }
            }

            fn into_domain(self) -> domain::$name {
                match self {
                    $(Self::$variant { $($field,)* } => {
                        domain::$source::$variant { $($field: $field.into_domain(),)* }.into()
                    })+
                }
            }
        }
    };
}

/// Declares enums whose variants have no fields.
macro_rules! freeze_enums {
    ($($name:ident { $($variant:ident),+ $(,)? })+) => {
        $(freeze_variants! { $name from domain::$name: $($variant {})+ })+
    };
}

pub(super) use {freeze_enums, freeze_scalars, freeze_structs, freeze_variants};
